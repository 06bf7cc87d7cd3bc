import json

from gpukmeans.functions.saving import save
from gpukmeans.persistence.schema import VERSION
from tests.saved import FOLDER, answers, fitted_models

folder = FOLDER / f"version-{VERSION}"
folder.mkdir()
for name, model in fitted_models().items():
    save(model, folder / f"{name}.gkm")
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers(model).items())
    (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
