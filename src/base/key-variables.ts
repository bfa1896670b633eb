/** Where the environment gives the server its API keys, by what they allow. */
export const KEY_VARIABLES = { inference: "DESPINA_API_KEY", admin: "DESPINA_ADMIN_KEY" } as const;

/** Triton's names. */
export const REDIS_VARIABLES = {
  user: "TRITONCACHE_REDIS_USERNAME",
  password: "TRITONCACHE_REDIS_PASSWORD",
} as const;

/** For a worker: a model that logs its environment must not give the keys away. */
export function withoutKeys(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return {
    ...env,
    [KEY_VARIABLES.inference]: undefined,
    [KEY_VARIABLES.admin]: undefined,
    [REDIS_VARIABLES.user]: undefined,
    [REDIS_VARIABLES.password]: undefined,
  };
}
