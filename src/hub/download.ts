import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, mkdir, open, rename, rm, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { quote, StatusError, unavailable } from "../base/status.ts";
import type { HubClient, HubFile } from "./client.ts";
import { RateLimited } from "./rate-limit.ts";
import type { Reference } from "./reference.ts";
import type { DownloadProgress } from "./report.ts";

export interface Download {
  readonly client: HubClient;
  /** At a commit. */
  readonly model: Reference;
  readonly file: HubFile;
  readonly progress: DownloadProgress;
}

/** Attempts that bring no new bytes. */
const MAX_VAIN_ATTEMPTS = 3;
const RETRY_DELAY_MS = 300;
const STALL_TIMEOUT_MS = 60_000;

export async function isWhole(path: string, { size }: HubFile): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.size === size;
}

/** The hub hides the digests of some gated files. */
export function hasDigest(file: HubFile): file is HubFile & { readonly digest: string } {
  return /^([\da-f]{40}|[\da-f]{64})$/.test(file.digest ?? "");
}

/**
 * A file gets its name only when its digest is right. Until then it is `partial`, where a later run goes on.
 * Runs at the same time need no lock, which a killed run would leave behind: a commit's bytes never change,
 * and each run writes them at their own offsets, so all write the same.
 */
export async function download(job: Download, partial: string, target: string): Promise<void> {
  for (const path of [partial, target]) await mkdir(dirname(path), { recursive: true });
  // Once more from the start, in case what an earlier run left was damaged.
  for (let attempt = 0; attempt < 2; attempt++) {
    const handle = await open(partial, constants.O_RDWR | constants.O_CREAT);
    try {
      await fill(handle, job);
      if (await isSound(handle, job.file)) {
        await handle.sync();
        if (await isWhole(target, job.file)) return await rm(partial, { force: true });
        return await rename(partial, target).catch(async (error: unknown) => {
          if (!(await isWhole(target, job.file))) throw error;
        });
      }
      await rm(partial, { force: true });
    } finally {
      await handle.close();
    }
  }
  throw unavailable(
    `${quote(job.file.path)} of ${job.model.id} arrived damaged twice: its checksum is not the hub's. ` +
      "Check any proxy, and HF_ENDPOINT.",
  );
}

async function fill(handle: FileHandle, job: Download): Promise<void> {
  let vainAttempts = 0;
  let size = (await handle.stat()).size;
  while (size < job.file.size) {
    const failure = await receive(handle, size, job).catch((error: unknown) => error);
    const before = size;
    size = (await handle.stat()).size;
    if (size >= job.file.size) return;
    if (await job.client.waits.waitOut(failure)) continue;
    const mayPass =
      failure instanceof StatusError && failure.code === "UNAVAILABLE" && !(failure instanceof RateLimited);
    vainAttempts = size > before ? 0 : vainAttempts + 1;
    if (!mayPass || vainAttempts >= MAX_VAIN_ATTEMPTS) throw failure;
    await sleep(RETRY_DELAY_MS * vainAttempts);
  }
}

/** Always ends in an error, which matters only if the file is still short. */
async function receive(handle: FileHandle, offset: number, job: Download): Promise<never> {
  for await (const [position, chunk] of chunksFrom(offset, job)) {
    for (let done = 0; done < chunk.length; ) {
      done += (await handle.write(chunk, done, chunk.length - done, position + done)).bytesWritten;
    }
    job.progress.advanceTo(position + chunk.length);
  }
  throw unavailable(
    `${quote(job.file.path)} of ${job.model.id} is shorter than the hub says. Try again later.`,
  );
}

async function* chunksFrom(
  offset: number,
  { client, model, file }: Download,
): AsyncGenerator<[number, Uint8Array]> {
  const stalled = new AbortController();
  const timer = setTimeout(() => stalled.abort(new Error("no data for a minute")), STALL_TIMEOUT_MS);
  try {
    const response = await client.openFile(model, file.path, offset, stalled.signal);
    let position = response.status === 206 ? offset : 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      timer.refresh();
      yield [position, chunk.subarray(0, file.size - position)];
      position += chunk.length;
      if (position >= file.size) return;
    }
  } catch (error) {
    throw client.failure(error);
  } finally {
    clearTimeout(timer);
  }
}

export async function isSound(handle: FileHandle, file: HubFile): Promise<boolean> {
  if ((await handle.stat()).size !== file.size) return false;
  if (!hasDigest(file)) return true;
  const { size, digest } = file;
  const hash = digest.length === 64 ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  const buffer = Buffer.allocUnsafe(1024 * 1024);
  for (let position = 0; ; ) {
    const { bytesRead } = await handle.read(buffer, 0, buffer.length, position);
    if (bytesRead === 0) return hash.digest("hex") === digest;
    hash.update(buffer.subarray(0, bytesRead));
    position += bytesRead;
  }
}
