// NumPy's .npy and .npz files. Whatever their byte order, memory order and compression, they arrive as plain tensors.
// Pickled objects are refused. Errors name the file.
#pragma once

#include "base/files.h"
#include "tare/tensor.h"

namespace tare {

Tensor read_npy(const fs::path& path);
Sample read_npz(const fs::path& path);

// The content of a file. An .npz is not compressed, and the same arrays always give the same bytes.
std::string npy_bytes(const Tensor& tensor);
std::string npz_bytes(const Sample& arrays);

inline void write_npy(const fs::path& path, const Tensor& tensor) { write_file(path, npy_bytes(tensor)); }
inline void write_npz(const fs::path& path, const Sample& arrays) { write_file(path, npz_bytes(arrays)); }

}  // namespace tare
