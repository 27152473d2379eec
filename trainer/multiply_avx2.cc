// Built with -mavx2. Eigen gets another name here, so that the linker cannot pick these copies of
// its functions for the code that runs on any processor.
#define Eigen EigenAvx2

#include "trainer/multiply.h"

namespace rankwatch::trainer {

void MultiplyWithAvx2(const MatrixProduct<float>& product) { MultiplyWithEigen(product); }

}  // namespace rankwatch::trainer
