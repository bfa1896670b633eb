import { createRequire } from "node:module";
import { checkDescriptors } from "./limits.ts";

/** The few system calls that Node.js lacks. */
export interface Libc {
  /** An anonymous file in memory, or undefined where the system has none. */
  createMemoryFile(name: string): number | undefined;
  /** Forbids any later change of the file's size. */
  seal(fd: number): void;
  /** The range is unmapped when the garbage collector finds no view of it, so a view can never fault. */
  map(fd: number, offset: number, length: number): Buffer | undefined;
  /** Gives the memory of a range back; it reads as zeros from then on. */
  punchHole(fd: number, offset: number, length: number): void;
  /** Gives the system the memory that malloc holds free, but for the ends of threads' heaps. Only glibc needs asking. */
  trimHeap(): void;
  /** Has glibc keep freed memory, however large, for the next allocation or for `trimHeap`. */
  keepHeap(): void;
  /** Has glibc map blocks of this size apart, and shorten a heap when a `free` leaves twice as much at its end. */
  reuseBlocksBelow(bytes: number): void;
}

const MFD_CLOEXEC = 1;
const MFD_ALLOW_SEALING = 2;
const F_ADD_SEALS = 1033;
const SEAL_SEALS_SHRINK_GROW = 1 | 2 | 4;
const PROT_READ_WRITE = 1 | 2;
const MAP_SHARED = 1;
const MAP_FAILED = 2n ** 64n - 1n;
const M_TRIM_THRESHOLD = -1;
const M_MMAP_THRESHOLD = -3;
const M_MMAP_MAX = -4;
const PUNCH_HOLE_KEEP_SIZE = 2 | 1;

/** A memo, so that the functions are bound once. */
let loaded: { readonly libc: Libc | undefined } | undefined;

/** Undefined where koffi has no build for this machine, and for as long as there are no descriptors to load it. */
export function loadLibc(): Libc | undefined {
  if (loaded) return loaded.libc;
  try {
    checkDescriptors(4); // Node.js remembers a package.json that it could not open as missing.
    loaded = { libc: undefined };
    loaded = { libc: bind(createRequire(import.meta.url)("koffi")) };
    return loaded.libc;
  } catch {
    return undefined;
  }
}

function bind(koffi: typeof import("koffi")): Libc {
  const linux = process.platform === "linux";
  const library = koffi.load(null);
  const mmap = library.func("void *mmap(void *, size_t, int, int, int, int64_t)");
  const munmap = library.func("int munmap(void *, size_t)");
  const fcntl = library.func("int fcntl(int, int, ...)");
  const memfdCreate = linux ? library.func("int memfd_create(const char *, unsigned int)") : undefined;
  const fallocate = linux ? library.func("int fallocate(int, int, int64_t, int64_t)") : undefined;
  const mappings = new FinalizationRegistry<[bigint, number]>(([address, length]) => munmap(address, length));
  const ofGlibc = (declaration: string): ((...args: number[]) => unknown) | undefined => {
    try {
      return library.func(declaration);
    } catch {
      return undefined; // Another C library.
    }
  };
  const mallocTrim = ofGlibc("int malloc_trim(size_t)");
  const mallopt = ofGlibc("int mallopt(int, int)");

  return {
    createMemoryFile: (name) => {
      const fd: number = memfdCreate?.(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) ?? -1;
      return fd < 0 ? undefined : fd;
    },
    seal: (fd) => void fcntl(fd, F_ADD_SEALS, "int", SEAL_SEALS_SHRINK_GROW),
    map: (fd, offset, length) => {
      const address: bigint = mmap(null, length, PROT_READ_WRITE, MAP_SHARED, fd, offset);
      if (address === MAP_FAILED) return undefined;
      const memory = koffi.view(address, length);
      mappings.register(memory, [address, length]);
      return Buffer.from(memory);
    },
    punchHole: (fd, offset, length) => void fallocate?.(fd, PUNCH_HOLE_KEEP_SIZE, offset, length),
    trimHeap: () => void mallocTrim?.(0),
    keepHeap: () => {
      mallopt?.(M_MMAP_MAX, 0);
      mallopt?.(M_TRIM_THRESHOLD, 2 ** 31 - 1);
    },
    reuseBlocksBelow: (bytes) => {
      mallopt?.(M_MMAP_THRESHOLD, bytes);
      mallopt?.(M_TRIM_THRESHOLD, 2 * bytes);
    },
  };
}
