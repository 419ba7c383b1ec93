// An ONNX Runtime custom-operator library with one operator, my.Twice, which doubles a float tensor.
#include <onnxruntime_c_api.h>

static const OrtApi* api;

static void* create(const OrtCustomOp* op, const OrtApi* given, const OrtKernelInfo* info) { return &api; }
static void destroy(void* kernel) {}
static const char* name(const OrtCustomOp* op) { return "Twice"; }
static const char* provider(const OrtCustomOp* op) { return NULL; }
static size_t one(const OrtCustomOp* op) { return 1; }
static ONNXTensorElementDataType type(const OrtCustomOp* op, size_t i) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp* op, size_t i) { return INPUT_OUTPUT_REQUIRED; }
static OrtMemType memory(const OrtCustomOp* op, size_t i) { return OrtMemTypeDefault; }

static void compute(void* kernel, OrtKernelContext* context) {
  const OrtValue* input;
  OrtValue* output;
  OrtTensorTypeAndShapeInfo* info;
  size_t rank, size;
  int64_t shape[8];
  float *x, *y;
  if (api->KernelContext_GetInput(context, 0, &input) || api->GetTensorTypeAndShape(input, &info) ||
      api->GetDimensionsCount(info, &rank) || api->GetDimensions(info, shape, rank) ||
      api->GetTensorShapeElementCount(info, &size) || api->KernelContext_GetOutput(context, 0, shape, rank, &output) ||
      api->GetTensorMutableData((OrtValue*)input, (void**)&x) || api->GetTensorMutableData(output, (void**)&y))
    abort();
  for (size_t i = 0; i < size; ++i) y[i] = 2 * x[i];
  api->ReleaseTensorTypeAndShapeInfo(info);
}

static const OrtCustomOp twice = {13,  create,  name,    provider, type,     one,   type,
                                  one, compute, destroy, required, required, memory};

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  api = base->GetApi(ORT_API_VERSION);
  OrtCustomOpDomain* domain;
  OrtStatus* status = api->CreateCustomOpDomain("my", &domain);
  if (!status) status = api->CustomOpDomain_Add(domain, &twice);
  return status ? status : api->AddCustomOpDomain(options, domain);
}
