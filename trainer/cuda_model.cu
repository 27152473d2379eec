#include "trainer/cuda_backend.h"
#include "trainer/cuda_model.h"
#include "trainer/detector.h"

namespace rankwatch::trainer {

std::unique_ptr<Model> MakeCudaModel(int batch) {
  return std::make_unique<Detector<CudaBackend, float>>(batch);
}

}  // namespace rankwatch::trainer
