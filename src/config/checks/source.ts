import { posix } from "node:path";
import { quote } from "../../base/status.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { agentProblems } from "../agents.ts";
import { type BackendTraits, ENSEMBLE_PLATFORM, PYTHON_FILE } from "../backend-traits.ts";
import { keyPath } from "../paths.ts";
import type { Problems } from "../problems.ts";
import { isEnsemble } from "../tensor-specs.ts";

/** Checks what runs the model and which files it reads. These hold before auto-complete as well as after. */
export function* sourceProblems(config: ModelConfig, traits: BackendTraits | undefined): Problems {
  yield* backendProblems(config, traits);
  yield* fileProblems(config);
  yield* agentProblems(config, (path, file) => inside(path, ".", file));
  yield* traits?.configProblems?.(config) ?? [];
}

function* backendProblems(config: ModelConfig, traits: BackendTraits | undefined): Problems {
  const { backend, platform } = config;
  const formats = traits?.formats ?? [];
  const platforms = formats.flatMap((format) => format.platform ?? []);
  if (isEnsemble(config)) {
    if (platform !== ENSEMBLE_PLATFORM) {
      yield {
        path: "platform",
        message: `a model with 'ensemble_scheduling' needs platform: "${ENSEMBLE_PLATFORM}"`,
      };
    }
    if (backend !== "") yield { path: "backend", message: "an ensemble has no backend. Remove 'backend'." };
  } else if (platform === ENSEMBLE_PLATFORM) {
    yield { path: "platform", message: "an ensemble must list its steps in 'ensemble_scheduling'" };
  } else if (backend === "" && platform !== "") {
    const message = `unexpected platform type ${quote(platform)}. Set 'backend', such as "python" or "onnxruntime".`;
    yield { path: "platform", message };
  } else if (backend === "") {
    const message =
      "Could not determine backend. Put model.onnx or model.py in a version folder such as 1/, or set " +
      `'backend', such as "python" or "onnxruntime".`;
    yield { path: "backend", message };
  } else if (platforms.length > 0 && !platforms.includes(platform)) {
    const message =
      `unexpected 'platform' and 'backend' pair: ${quote(backend)} goes with ` +
      `${platforms.map(quote).join(" or ")}, not ${quote(platform)}`;
    yield { path: "platform", message };
  }
  for (const path of ["backend", "runtime"] as const) {
    if (/[/\\\0]|^\.\.?$/.test(config[path])) {
      yield { path, message: `${quote(config[path])} must be a plain name, not a path` };
    } else if (path === "runtime" && !isUsualRuntime(config, traits)) {
      const message = `Despina cannot run the backend's own build ${quote(config.runtime)}. Remove 'runtime'.`;
      yield { path, message };
    }
  }
}

/** Any other names code of the user's, which may well give other results than ours. */
function isUsualRuntime({ backend, runtime }: ModelConfig, traits: BackendTraits | undefined): boolean {
  if (runtime === PYTHON_FILE) return !traits?.refusesPythonRuntime;
  return runtime === "" || runtime === `libtriton_${backend}.so`;
}

function* fileProblems(config: ModelConfig): Problems {
  yield* inside("default_model_filename", "version", config.defaultModelFilename);
  for (const [key, file] of Object.entries(config.ccModelFilenames)) {
    yield* inside(keyPath("cc_model_filenames", key), "version", file);
  }
  for (const [index, output] of config.output.entries()) {
    yield* inside(`output[${index}].label_filename`, ".", output.labelFilename);
  }
  for (const [index, sample] of config.modelWarmup.entries()) {
    for (const [name, { inputDataType: data }] of Object.entries(sample.inputs)) {
      if (data.case !== "inputDataFile") continue;
      yield* inside(
        `${keyPath(`model_warmup[${index}].inputs`, name)}.input_data_file`,
        "warmup",
        data.value,
      );
    }
  }
  if (config.schedulingChoice.case !== "sequenceBatching") return;
  for (const [index, state] of config.schedulingChoice.value.state.entries()) {
    for (const [place, { stateData: data }] of state.initialState.entries()) {
      if (data.case !== "dataFile") continue;
      const path = `sequence_batching.state[${index}].initial_state[${place}].data_file`;
      yield* inside(path, "initial_state", data.value);
    }
  }
}

/** `file` is relative to `folder`, which is relative to the model's folder. */
function* inside(path: string, folder: string, file: string): Problems {
  const portable = file.replaceAll("\\", "/");
  const leaves = [file, portable].some((form) => /^\.\.(\/|$)/.test(posix.join(folder, form)));
  if (leaves || posix.isAbsolute(portable) || file.includes("\0")) {
    yield {
      path,
      message: `${quote(file)} is outside model directory. Move the file in, and give a relative path.`,
    };
  }
}
