#ifndef TRAINER_MULTIPLY_H_
#define TRAINER_MULTIPLY_H_

#include <Eigen/Core>

namespace rankwatch::trainer {

// product[m, n] = a[m, k] b[k, n], all row-major. At most one factor is stored transposed.
template <typename T>
struct MatrixProduct {
  int m, n, k;
  const T* a;
  bool transpose_a;
  const T* b;
  bool transpose_b;
  T* product;
};

// Static, since one file compiles it for AVX2.
template <typename T>
static void MultiplyWithEigen(const MatrixProduct<T>& p) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Input = Eigen::Map<const Matrix>;
  Eigen::Map<Matrix> result(p.product, p.m, p.n);
  if (p.transpose_a) {
    result.noalias() = Input(p.a, p.k, p.m).transpose() * Input(p.b, p.k, p.n);
  } else if (p.transpose_b) {
    result.noalias() = Input(p.a, p.m, p.k) * Input(p.b, p.n, p.k).transpose();
  } else {
    result.noalias() = Input(p.a, p.m, p.k) * Input(p.b, p.k, p.n);
  }
}

// Only for a processor that has AVX2 and FMA.
void MultiplyWithAvx2(const MatrixProduct<float>& product);

}  // namespace rankwatch::trainer

#endif  // TRAINER_MULTIPLY_H_
