// For LD_PRELOAD. Once the folder WILD_KERNEL has a file named for this process, it runs a kernel that writes
// to address 16, as a faulty operator might.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CUDA(name, parameters) ((int(*) parameters)dlsym(driver, #name))

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry wild() { .reg .u64 a; mov.u64 a, 16; st.global.u64 [a], a; ret; }";

static void *launch(void *unused) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", getenv("WILD_KERNEL"), getpid());
  while (access(path, F_OK)) usleep(10000);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
  CUDA(cuDevicePrimaryCtxRetain, (void **, int))(&context, 0);
  CUDA(cuCtxSetCurrent, (void *))(context);
  CUDA(cuModuleLoadData, (void **, const char *))(&module, PTX);
  CUDA(cuModuleGetFunction, (void **, void *, const char *))(&kernel, module, "wild");
  CUDA(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void *, void *))(kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
  fprintf(stderr, "the wild kernel ended with %d\n", CUDA(cuCtxSynchronize, (void))());
  return NULL;
}

__attribute__((constructor)) static void start(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, launch, NULL);
}
