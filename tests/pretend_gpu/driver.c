// Preloaded, it tells torch that there is one GPU, of the kind that PRETEND_* describes. It has no memory and
// runs nothing, so it serves fake tensors alone. Any other call reaches the real runtime, and fails there.
#include <driver_types.h>
#include <stdio.h>
#include <stdlib.h>

static long setting(const char *name) { return atol(getenv(name)); }

static int answer(int *place, int value) {
  *place = value;
  return cudaSuccess;
}

static int new_handle(void **place) {
  static char handles[1 << 16];
  static unsigned short made;
  *place = &handles[made++];
  return cudaSuccess;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *card, int device) {
  *card = (struct cudaDeviceProp){
      .major = setting("PRETEND_CAPABILITY") / 10,
      .minor = setting("PRETEND_CAPABILITY") % 10,
      .totalGlobalMem = setting("PRETEND_BYTES"),
      .multiProcessorCount = 64,
      .maxThreadsPerMultiProcessor = 1024,
      .maxThreadsPerBlock = 1024,
      .warpSize = 32,
  };
  snprintf(card->name, sizeof card->name, "Pretend %s", getenv("PRETEND_NAME"));
  return cudaSuccess;
}

int cudaGetDeviceCount(int *count) { return answer(count, 1); }
int cudaGetDevice(int *device) { return answer(device, 0); }
int cudaDriverGetVersion(int *version) { return answer(version, 13020); }
int cuDevicePrimaryCtxGetState(int device, int *flags, int *active) { return answer(flags, 0) | answer(active, 1); }
int cudaDeviceGetStreamPriorityRange(int *low, int *high) { return answer(low, 0) | answer(high, -1); }
int cudaStreamIsCapturing(void *stream, int *status) { return answer(status, cudaStreamCaptureStatusNone); }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }
int cudaStreamCreateWithPriority(void **stream) { return new_handle(stream); }
int cudaEventCreateWithFlags(void **event) { return new_handle(event); }

// Nothing is ever under way, so there is nothing to order or to wait for.
static int done(void) { return cudaSuccess; }
#define DONE(name) int name(void) __attribute__((alias("done")));
DONE(cudaDeviceSynchronize)
DONE(cudaEventDestroy)
DONE(cudaEventQuery)
DONE(cudaEventRecord)
DONE(cudaEventRecordWithFlags)
DONE(cudaEventSynchronize)
DONE(cudaGetLastError)
DONE(cudaSetDevice)
DONE(cudaStreamSynchronize)
DONE(cudaStreamWaitEvent)
