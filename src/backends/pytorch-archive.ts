import { open } from "node:fs/promises";

/** A zip file lists its names at its end. This holds those of some 100,000 weights. */
const LISTING_BYTES = 16 * 1024 * 1024;
const PROGRAM_FILES = ["models/model.json", "serialized_exported_program.json"];

/** Whether torch.export.save wrote the file, by the same names as python/backends/pytorch/pytorch_archive.py. */
export async function isExportedProgram(path: string): Promise<boolean> {
  await using file = await open(path);
  const { size } = await file.stat();
  const end = Buffer.alloc(Math.min(size, LISTING_BYTES));
  await file.read(end, 0, end.length, size - end.length);
  return !end.includes("data/aotinductor/") && PROGRAM_FILES.some((name) => end.includes(name));
}
