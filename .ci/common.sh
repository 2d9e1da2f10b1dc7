# shellcheck shell=bash
# What the scripts in this folder share. They need Debian, root for apt-get, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.." || exit
tools=${UNGRAIN_CI_TOOLS:-$HOME/.cache/ungrain-ci}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

from_debian() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o APT::Install-Recommends="${recommends:-false}" "$@" >/dev/null
}

# A folder in $tools, then micromamba's arguments.
from_conda_forge() {
    [ -e "$tools/$1/complete" ] && return
    rm -rf "${tools:?}/$1"
    micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "${@:2}"
    touch "$tools/$1/complete"
}

# Unlike pip, uv can choose packages for another platform, markers included.
uv() {
    from_conda_forge uv uv
    "$tools/uv/bin/uv" --quiet "$@"
}

# A folder, a platform by uv's name for it, and any packages besides the project's dependencies.
install_for() {
    uv pip install --target "$1" --python-platform "$2" --python-version 3.12 --python python3 --only-binary :all: \
        --requirements pyproject.toml "${@:3}"
}
