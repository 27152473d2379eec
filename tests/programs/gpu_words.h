/* The words of scripted.c that need the simulated GPU, and the stream that its calls are on. */

#ifndef TESTS_PROGRAMS_GPU_WORDS_H_
#define TESTS_PROGRAMS_GPU_WORDS_H_

#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rankwatch/rankwatch.h"

#define IS(name) (strcspn(word, ":") == strlen(name) && strncmp(word, name, strlen(name)) == 0)

static cudaStream_t stream;

#ifdef ON_GPU

void simulatedBreakTransport(void);
int simulatedEventsRecorded(int device);

static void NeverEnd(void* unused) {
  while (unused == NULL) pause();
}

static void SayUpdated(void* text) { puts(text); }

static void ChooseGpu(int rank) { cudaSetDevice(getenv("ONE_GPU") != NULL ? 0 : rank); }

static void CallGpu(const char* word, int number, ncclComm_t comm) {
  static cudaGraph_t graph;
  static cudaGraphExec_t replay;
  static char buffer[8];
  ncclWindow_t window = NULL;
  size_t nodes = 0;
  if (IS("device")) cudaSetDevice(number);
  if (IS("stream")) cudaStreamCreate(&stream);
  if (IS("sync")) cudaStreamSynchronize(stream);
  if (IS("endless_kernel")) cudaLaunchHostFunc(stream, NeverEnd, NULL);
  if (IS("break_transport")) simulatedBreakTransport();
  if (IS("events")) printf("events on device %d: %d\n", number, simulatedEventsRecorded(number));
  if (IS("window")) ncclCommWindowRegister(comm, buffer, sizeof buffer, &window, 0);
  if (IS("update")) {
    rankwatch_before_update_on(stream);
    cudaLaunchHostFunc(stream, SayUpdated, "updated");
  }
  if (IS("capture")) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  if (IS("captured")) {
    if (cudaStreamEndCapture(stream, &graph) != cudaSuccess) exit(5);
    cudaGraphGetNodes(graph, NULL, &nodes);
    printf("nodes: %zu\n", nodes);
    cudaGraphInstantiate(&replay, graph, 0);
  }
  if (IS("replay")) cudaGraphLaunch(replay, stream);
}

#else

#define ChooseGpu(rank)
#define CallGpu(word, number, comm)

#endif

#endif /* TESTS_PROGRAMS_GPU_WORDS_H_ */
