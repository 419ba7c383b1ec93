// Quantizes a model for TensorRT. To give tensors from your own code instead of files, set data.count and data.load.
#include <tare/quantize.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: quantize_example MODEL DATA OUTPUT\n";
    return 2;
  }
  try {
    tare::QuantizeOptions options;
    options.data.sources = {{.path = argv[2]}};
    options.output = argv[3];
    const tare::QuantizeResult result = tare::quantize(argv[1], options);
    std::cout << tare::to_text(result);
    return result.passed() ? 0 : 1;
  } catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 2;
  }
}
