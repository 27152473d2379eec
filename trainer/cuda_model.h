#ifndef TRAINER_CUDA_MODEL_H_
#define TRAINER_CUDA_MODEL_H_

#include <memory>

#include "trainer/model.h"

namespace rankwatch::trainer {

// A model on the calling thread's current GPU.
std::unique_ptr<Model> MakeCudaModel(int batch);

}  // namespace rankwatch::trainer

#endif  // TRAINER_CUDA_MODEL_H_
