/**
 * A set of Python packages that Despina can install. Its pins are in python/environments/NAME.txt. One with the name of
 * a backend in python/backends runs that backend's models where the python3 on PATH lacks the backend's requirements.txt.
 */
export interface PinnedEnvironment {
  readonly name: string;
  /** The oldest Python 3 that can run its models, if that has the packages already. */
  readonly leastPythonMinor: number;
  /** The oldest Python 3 for which its pins exist. */
  readonly leastPinnedPythonMinor: number;
  /** What its pins take on the disk, roughly. */
  readonly megabytes: number;
  /** PyTorch is not among the pins, because its build is chosen for the machine. */
  readonly pytorch?: { readonly torch: string; readonly torchvision: string };
  /** Whether its models come with a requirements.txt, which then counts wherever environments may be installed. */
  readonly yieldsToModel?: boolean;
}

const PYTORCH = { torch: "2.13", torchvision: "0.28" };

export const ENVIRONMENTS: readonly PinnedEnvironment[] = [
  { name: "fil", leastPythonMinor: 9, leastPinnedPythonMinor: 11, megabytes: 250 },
  {
    name: "transformers",
    leastPythonMinor: 10,
    leastPinnedPythonMinor: 11,
    megabytes: 500,
    pytorch: PYTORCH,
  },
  { name: "pytorch", leastPythonMinor: 9, leastPinnedPythonMinor: 10, megabytes: 0, pytorch: PYTORCH },
  { name: "openvino", leastPythonMinor: 9, leastPinnedPythonMinor: 11, megabytes: 300 },
  { name: "tensorflow", leastPythonMinor: 9, leastPinnedPythonMinor: 10, megabytes: 1500 },
  { name: "sklearn", leastPythonMinor: 10, leastPinnedPythonMinor: 11, megabytes: 400 },
  { name: "mlflow", leastPythonMinor: 10, leastPinnedPythonMinor: 11, megabytes: 550, yieldsToModel: true },
  { name: "quantizer", leastPythonMinor: 10, leastPinnedPythonMinor: 11, megabytes: 250 },
];
