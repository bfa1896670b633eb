import { printable, printableJson } from "../../base/printable.ts";
import { messageOf, StatusError, toStatus } from "../../base/status.ts";
import { Replay } from "../../diff/replay.ts";
import { reportOf } from "../../diff/report.ts";
import { reportText } from "../../diff/text.ts";
import { RecordingReader } from "../../recording/reader.ts";
import { readCredentials } from "../../remote/credentials.ts";
import { RemoteServer } from "../../remote/remote-server.ts";
import { print } from "../print.ts";
import type { DiffCommand } from "./diff-flags.ts";

const PROGRESS_MS = 250;

/** Runs `despina diff`, and returns the exit status. */
export async function runDiff(command: DiffCommand): Promise<number> {
  const { file, url, tolerances, json } = command;
  await using server = await RemoteServer.connect(url, await readCredentials(command, process.env)).catch(
    (error: unknown) => {
      // It may quote what the server sent.
      throw new StatusError(toStatus(error).code, printable(messageOf(error)));
    },
  );
  const reader = new RecordingReader(file);
  const replay = new Replay(server, { ...command, toleranceOf: tolerances.of });
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.once(signal, () => {
      process.stderr.write("\nFinishing the requests under way. The same signal again stops at once.\n");
      replay.stop(new StatusError("CANCELLED", `${signal} was received.`));
    });
  }
  {
    using _progress = process.stderr.isTTY ? showProgress(replay) : undefined;
    await replay.run(reader);
  }
  const { failure, results } = replay;
  if (failure && results.size === 0) throw new StatusError(failure.code, printable(failure.message));
  const report = reportOf(replay, {
    ...command,
    server,
    outputs: tolerances.outputs,
    fileWarning: reader.warning,
    isFileDamaged: reader.isDamaged,
  });
  await print(json ? printableJson(report) : reportText(report));
  return report.verdict === "same" ? 0 : 1;
}

function showProgress({ results }: Replay): Disposable {
  const draw = (line: string): void => void process.stderr.write(`\r\x1b[K${line}`);
  const timer = setInterval(() => {
    draw(`compared ${[...results.values()].reduce((sum, { compared }) => sum + compared, 0)} requests`);
  }, PROGRESS_MS);
  return {
    [Symbol.dispose]: () => {
      clearInterval(timer);
      draw("");
    },
  };
}
