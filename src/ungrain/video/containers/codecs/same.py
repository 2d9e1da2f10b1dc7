"""`--codec same`: the encoder and the options that write what the input was coded as."""

from __future__ import annotations

from dataclasses import replace

from ungrain._errors import OptionError
from ungrain.video.info import SourceCodec, VideoInfo
from ungrain.video.options import EncoderOptions

_ENCODERS = {
    "prores": "prores_ks",
    "dnxhd": "dnxhd",
    "ffv1": "ffv1",
    "h264": "libx264",
    "hevc": "libx265",
    "av1": "libsvtav1",
}
PRORES_PROFILES = {"Proxy": "proxy", "LT": "lt", "Standard": "standard", "HQ": "hq", "4444": "4444", "XQ": "4444xq"}
# Where x264 would pick another by itself. It cannot be made to claim a higher profile than the frames need.
_H264_PROFILES = {"Constrained Baseline": "baseline", "Baseline": "baseline", "Main": "main"}
# By DNxHD's compression ID, a rate in Mbit/s for which FFmpeg's encoder picks that ID. It is not the stream's rate.
_DNXHD_RATES = {
    **dict.fromkeys((1235, 1238, 1241, 1243), 185),
    **dict.fromkeys((1237, 1242, 1244, 1252), 120),
    **dict.fromkeys((1250, 1251), 220),
    1253: 36,
    1256: 350,
    1258: 42,
    1259: 63,
}


def refusal(cause: str) -> OptionError:
    return OptionError(f"--codec same cannot be used: {cause}")


def same_codec(info: VideoInfo, settings: EncoderOptions) -> EncoderOptions:
    """The user's own options overrule those found here."""
    codec = info.codec
    if codec is None or codec.name not in _ENCODERS:
        known = "ProRes, DNxHD, DNxHR, FFV1, H.264, HEVC and AV1"
        raise refusal(f"it writes {known}, and the input is {codec.name if codec else 'not compressed'}")
    if codec.bits != info.layout.bits:
        raise refusal(f"it keeps the input's {codec.bits} bits, and --depth asks for {info.layout.bits}")
    name = "libx264rgb" if codec.name == "h264" and info.layout.color == "rgb" else _ENCODERS[codec.name]
    return replace(settings, codec=name, codec_options={**_profile_options(codec, info), **settings.codec_options})


def _profile_options(codec: SourceCodec, info: VideoInfo) -> dict[str, str]:
    if codec.name == "prores":
        if codec.profile not in PRORES_PROFILES:
            raise refusal("the input does not say which ProRes profile it has")
        return {"profile": PRORES_PROFILES[codec.profile]}
    if codec.name == "dnxhd" and codec.profile.startswith("DNXHR"):
        return {"profile": codec.profile.lower().replace(" ", "_")}
    if codec.name == "dnxhd":
        if codec.dnx_id not in _DNXHD_RATES:
            raise refusal(f"FFmpeg has no encoder for DNxHD's compression ID {codec.dnx_id}")
        return {"profile": "dnxhd", "b": f"{_DNXHD_RATES[codec.dnx_id]}M"}
    if codec.name == "h264" and codec.profile.endswith("Intra"):
        return {"g": "1"}
    if codec.name == "h264" and codec.profile in _H264_PROFILES:
        return {"profile": _H264_PROFILES[codec.profile]}
    return {}
