import pytest

from ungrain.filters.engine import Engine


@pytest.fixture
def engines_made(monkeypatch):
    made, create = [], Engine.__init__

    def counted(self, *arguments, **keywords):
        create(self, *arguments, **keywords)
        made.append(self.layout)

    monkeypatch.setattr(Engine, "__init__", counted)
    return made
