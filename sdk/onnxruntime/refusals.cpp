// The functions that Stepdown doesn't implement. Each returns ORT_NOT_IMPLEMENTED, with its name.

#include "sdk/onnxruntime/table.hpp"

// In a function that has `api` and `kWhy`. It compiles only for a slot that returns a status.
#define STEPDOWN_REFUSE(name) \
  api.name = [](auto...) noexcept { return not_implemented(#name, kWhy); }

namespace stepdown::ort {
namespace {

OrtStatus* not_implemented(const char* function, const char* why) noexcept {
  return status_of([&] {
    fail_not_implemented(std::string("Stepdown doesn't implement ") + function + ": " + why + ".");
  });
}

void refuse_strings(OrtApi& api) {
  static constexpr const char* kWhy = "it has no tensors of strings";
  STEPDOWN_REFUSE(FillStringTensor);
  STEPDOWN_REFUSE(GetStringTensorDataLength);
  STEPDOWN_REFUSE(GetStringTensorContent);
  STEPDOWN_REFUSE(GetStringTensorElementLength);
  STEPDOWN_REFUSE(GetStringTensorElement);
  STEPDOWN_REFUSE(FillStringTensorElement);
  STEPDOWN_REFUSE(GetResizedStringTensorElementBuffer);
}

void refuse_other_values(OrtApi& api) {
  static constexpr const char* kWhy = "only dense tensors pass in and out of it";
  STEPDOWN_REFUSE(GetValue);
  STEPDOWN_REFUSE(GetValueCount);
  STEPDOWN_REFUSE(CreateValue);
  STEPDOWN_REFUSE(CreateOpaqueValue);
  STEPDOWN_REFUSE(GetOpaqueValue);
  STEPDOWN_REFUSE(GetMapKeyType);
  STEPDOWN_REFUSE(GetMapValueType);
  STEPDOWN_REFUSE(GetSequenceElementType);
  STEPDOWN_REFUSE(CreateSparseTensorAsOrtValue);
  STEPDOWN_REFUSE(FillSparseTensorCoo);
  STEPDOWN_REFUSE(FillSparseTensorCsr);
  STEPDOWN_REFUSE(FillSparseTensorBlockSparse);
  STEPDOWN_REFUSE(CreateSparseTensorWithValuesAsOrtValue);
  STEPDOWN_REFUSE(UseCooIndices);
  STEPDOWN_REFUSE(UseCsrIndices);
  STEPDOWN_REFUSE(UseBlockSparseIndices);
  STEPDOWN_REFUSE(GetSparseTensorFormat);
  STEPDOWN_REFUSE(GetSparseTensorValuesTypeAndShape);
  STEPDOWN_REFUSE(GetSparseTensorValues);
  STEPDOWN_REFUSE(GetSparseTensorIndicesTypeShape);
  STEPDOWN_REFUSE(GetSparseTensorIndices);
  STEPDOWN_REFUSE(GetOptionalContainedTypeInfo);
}

void refuse_custom_ops(OrtApi& api) {
  static constexpr const char* kWhy =
      "it takes custom ops only through its own API, in stepdown/custom_op.h";
  STEPDOWN_REFUSE(CreateCustomOpDomain);
  STEPDOWN_REFUSE(CustomOpDomain_Add);
  STEPDOWN_REFUSE(AddCustomOpDomain);
  STEPDOWN_REFUSE(RegisterCustomOpsLibrary);
  STEPDOWN_REFUSE(KernelInfoGetAttribute_float);
  STEPDOWN_REFUSE(KernelInfoGetAttribute_int64);
  STEPDOWN_REFUSE(KernelInfoGetAttribute_string);
  STEPDOWN_REFUSE(KernelContext_GetInputCount);
  STEPDOWN_REFUSE(KernelContext_GetOutputCount);
  STEPDOWN_REFUSE(KernelContext_GetInput);
  STEPDOWN_REFUSE(KernelContext_GetOutput);
  STEPDOWN_REFUSE(KernelInfoGetAttributeArray_float);
  STEPDOWN_REFUSE(KernelInfoGetAttributeArray_int64);
  STEPDOWN_REFUSE(EnableOrtCustomOps);
  STEPDOWN_REFUSE(KernelContext_GetGPUComputeStream);
  STEPDOWN_REFUSE(CreateOpAttr);
  STEPDOWN_REFUSE(CreateOp);
  STEPDOWN_REFUSE(InvokeOp);
  STEPDOWN_REFUSE(CopyKernelInfo);
  STEPDOWN_REFUSE(RegisterCustomOpsLibrary_V2);
  STEPDOWN_REFUSE(RegisterCustomOpsUsingFunction);
  STEPDOWN_REFUSE(KernelInfo_GetInputCount);
  STEPDOWN_REFUSE(KernelInfo_GetOutputCount);
  STEPDOWN_REFUSE(KernelInfo_GetInputName);
  STEPDOWN_REFUSE(KernelInfo_GetOutputName);
  STEPDOWN_REFUSE(KernelInfo_GetInputTypeInfo);
  STEPDOWN_REFUSE(KernelInfo_GetOutputTypeInfo);
  STEPDOWN_REFUSE(KernelInfoGetAttribute_tensor);
  STEPDOWN_REFUSE(KernelInfo_GetNodeName);
  STEPDOWN_REFUSE(KernelInfo_GetLogger);
  STEPDOWN_REFUSE(KernelContext_GetLogger);
  STEPDOWN_REFUSE(Logger_LogMessage);
  STEPDOWN_REFUSE(Logger_GetLoggingSeverityLevel);
  STEPDOWN_REFUSE(KernelInfoGetConstantInput_tensor);
  STEPDOWN_REFUSE(KernelContext_GetAllocator);
  STEPDOWN_REFUSE(KernelContext_GetResource);
  STEPDOWN_REFUSE(ShapeInferContext_GetInputCount);
  STEPDOWN_REFUSE(ShapeInferContext_GetInputTypeShape);
  STEPDOWN_REFUSE(ShapeInferContext_GetAttribute);
  STEPDOWN_REFUSE(ShapeInferContext_SetOutputTypeShape);
  STEPDOWN_REFUSE(ReadOpAttr);
  STEPDOWN_REFUSE(KernelContext_ParallelFor);
  STEPDOWN_REFUSE(KernelContext_GetScratchBuffer);
  STEPDOWN_REFUSE(KernelInfoGetAllocator);
  STEPDOWN_REFUSE(OpAttr_GetTensorAttributeAsOrtValue);
  STEPDOWN_REFUSE(OpAttr_GetType);
  STEPDOWN_REFUSE(OpAttr_GetName);
  STEPDOWN_REFUSE(KernelInfo_GetConfigEntries);
  STEPDOWN_REFUSE(KernelInfo_GetOperatorDomain);
  STEPDOWN_REFUSE(KernelInfo_GetOperatorType);
  STEPDOWN_REFUSE(KernelInfo_GetOperatorSinceVersion);
}

void refuse_graph_access(OrtApi& api) {
  static constexpr const char* kWhy = "it doesn't show a model's graph through this API";
  STEPDOWN_REFUSE(ValueInfo_GetValueProducer);
  STEPDOWN_REFUSE(ValueInfo_GetValueNumConsumers);
  STEPDOWN_REFUSE(ValueInfo_GetValueConsumers);
  STEPDOWN_REFUSE(ValueInfo_GetInitializerValue);
  STEPDOWN_REFUSE(ValueInfo_GetExternalInitializerInfo);
  STEPDOWN_REFUSE(ValueInfo_IsRequiredGraphInput);
  STEPDOWN_REFUSE(ValueInfo_IsOptionalGraphInput);
  STEPDOWN_REFUSE(ValueInfo_IsGraphOutput);
  STEPDOWN_REFUSE(ValueInfo_IsConstantInitializer);
  STEPDOWN_REFUSE(ValueInfo_IsFromOuterScope);
  STEPDOWN_REFUSE(Graph_GetName);
  STEPDOWN_REFUSE(Graph_GetModelPath);
  STEPDOWN_REFUSE(Graph_GetOnnxIRVersion);
  STEPDOWN_REFUSE(Graph_GetNumOperatorSets);
  STEPDOWN_REFUSE(Graph_GetOperatorSets);
  STEPDOWN_REFUSE(Graph_GetNumInputs);
  STEPDOWN_REFUSE(Graph_GetInputs);
  STEPDOWN_REFUSE(Graph_GetNumOutputs);
  STEPDOWN_REFUSE(Graph_GetOutputs);
  STEPDOWN_REFUSE(Graph_GetNumInitializers);
  STEPDOWN_REFUSE(Graph_GetInitializers);
  STEPDOWN_REFUSE(Graph_GetNumNodes);
  STEPDOWN_REFUSE(Graph_GetNodes);
  STEPDOWN_REFUSE(Graph_GetParentNode);
  STEPDOWN_REFUSE(Graph_GetGraphView);
  STEPDOWN_REFUSE(Node_GetId);
  STEPDOWN_REFUSE(Node_GetName);
  STEPDOWN_REFUSE(Node_GetOperatorType);
  STEPDOWN_REFUSE(Node_GetDomain);
  STEPDOWN_REFUSE(Node_GetSinceVersion);
  STEPDOWN_REFUSE(Node_GetNumInputs);
  STEPDOWN_REFUSE(Node_GetInputs);
  STEPDOWN_REFUSE(Node_GetNumOutputs);
  STEPDOWN_REFUSE(Node_GetOutputs);
  STEPDOWN_REFUSE(Node_GetNumImplicitInputs);
  STEPDOWN_REFUSE(Node_GetImplicitInputs);
  STEPDOWN_REFUSE(Node_GetNumAttributes);
  STEPDOWN_REFUSE(Node_GetAttributes);
  STEPDOWN_REFUSE(Node_GetAttributeByName);
  STEPDOWN_REFUSE(Node_GetNumSubgraphs);
  STEPDOWN_REFUSE(Node_GetSubgraphs);
  STEPDOWN_REFUSE(Node_GetGraph);
  STEPDOWN_REFUSE(Node_GetEpName);
  STEPDOWN_REFUSE(Graph_GetModelMetadata);
  STEPDOWN_REFUSE(CreateExternalInitializerInfo);
  STEPDOWN_REFUSE(Session_GetEpGraphAssignmentInfo);
  STEPDOWN_REFUSE(EpAssignedSubgraph_GetEpName);
  STEPDOWN_REFUSE(EpAssignedSubgraph_GetNodes);
  STEPDOWN_REFUSE(EpAssignedNode_GetName);
  STEPDOWN_REFUSE(EpAssignedNode_GetDomain);
  STEPDOWN_REFUSE(EpAssignedNode_GetOperatorType);
}

void refuse_replaced_weights(OrtApi& api) {
  static constexpr const char* kWhy =
      "here it takes weights only from the model's files, or for its overridable initializers";
  STEPDOWN_REFUSE(AddExternalInitializers);
  STEPDOWN_REFUSE(AddExternalInitializersFromFilesInMemory);
  STEPDOWN_REFUSE(CreateLoraAdapter);
  STEPDOWN_REFUSE(CreateLoraAdapterFromArray);
  STEPDOWN_REFUSE(RunOptionsAddActiveLoraAdapter);
}

void refuse_denotations(OrtApi& api) {
  static constexpr const char* kWhy =
      "it knows a free dimension only by its name. Use AddFreeDimensionOverrideByName";
  STEPDOWN_REFUSE(AddFreeDimensionOverride);
}

void refuse_current_gpu(OrtApi& api) {
  static constexpr const char* kWhy =
      "it leaves the thread's current GPU alone. Give the CUDA provider a device_id";
  STEPDOWN_REFUSE(SetCurrentGpuDeviceId);
  STEPDOWN_REFUSE(GetCurrentGpuDeviceId);
}

void refuse_other_providers(OrtApi& api) {
  static constexpr const char* kWhy =
      "its only execution providers are CUDA and CPU, which are asked for by name";
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_ROCM);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_OpenVINO);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_TensorRT);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_TensorRT_V2);
  STEPDOWN_REFUSE(CreateTensorRTProviderOptions);
  STEPDOWN_REFUSE(UpdateTensorRTProviderOptions);
  STEPDOWN_REFUSE(GetTensorRTProviderOptionsAsString);
  STEPDOWN_REFUSE(GetExecutionProviderApi);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_MIGraphX);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_CANN);
  STEPDOWN_REFUSE(CreateCANNProviderOptions);
  STEPDOWN_REFUSE(UpdateCANNProviderOptions);
  STEPDOWN_REFUSE(GetCANNProviderOptionsAsString);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_Dnnl);
  STEPDOWN_REFUSE(CreateDnnlProviderOptions);
  STEPDOWN_REFUSE(UpdateDnnlProviderOptions);
  STEPDOWN_REFUSE(GetDnnlProviderOptionsAsString);
  STEPDOWN_REFUSE(CreateROCMProviderOptions);
  STEPDOWN_REFUSE(UpdateROCMProviderOptions);
  STEPDOWN_REFUSE(GetROCMProviderOptionsAsString);
  STEPDOWN_REFUSE(UpdateTensorRTProviderOptionsWithValue);
  STEPDOWN_REFUSE(GetTensorRTProviderOptionsByName);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_OpenVINO_V2);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_VitisAI);
  STEPDOWN_REFUSE(RegisterExecutionProviderLibrary);
  STEPDOWN_REFUSE(UnregisterExecutionProviderLibrary);
  STEPDOWN_REFUSE(GetEpDevices);
  STEPDOWN_REFUSE(SessionOptionsAppendExecutionProvider_V2);
  STEPDOWN_REFUSE(SessionOptionsSetEpSelectionPolicyDelegate);
  STEPDOWN_REFUSE(CreateSharedAllocator);
  STEPDOWN_REFUSE(ReleaseSharedAllocator);
  STEPDOWN_REFUSE(CreateSyncStreamForEpDevice);
  STEPDOWN_REFUSE(GetModelCompatibilityForEpDevices);
  STEPDOWN_REFUSE(GetNumHardwareDevices);
  STEPDOWN_REFUSE(GetHardwareDevices);
  STEPDOWN_REFUSE(GetHardwareDeviceEpIncompatibilityDetails);
  STEPDOWN_REFUSE(DeviceEpIncompatibilityDetails_GetReasonsBitmask);
  STEPDOWN_REFUSE(DeviceEpIncompatibilityDetails_GetNotes);
  STEPDOWN_REFUSE(DeviceEpIncompatibilityDetails_GetErrorCode);
  STEPDOWN_REFUSE(GetCompatibilityInfoFromModel);
  STEPDOWN_REFUSE(GetCompatibilityInfoFromModelBytes);
}

// These return no status. Each takes an object that only a refused function could have made, so it
// can only be given null, as a wrapper's destructor does.
void ignore_absent_objects(OrtApi& api) {
  do_nothing(api.ReleaseCustomOpDomain);
  do_nothing(api.ReleaseMapTypeInfo);
  do_nothing(api.ReleaseSequenceTypeInfo);
  do_nothing(api.ReleaseTensorRTProviderOptions);
  do_nothing(api.ReleaseOpAttr);
  do_nothing(api.ReleaseOp);
  do_nothing(api.ReleaseKernelInfo);
  do_nothing(api.ReleaseCANNProviderOptions);
  do_nothing(api.ReleaseDnnlProviderOptions);
  do_nothing(api.ReleaseROCMProviderOptions);
  do_nothing(api.ReleaseLoraAdapter);
  do_nothing(api.ReleaseNode);
  do_nothing(api.ReleaseGraph);
  do_nothing(api.ReleaseModel);
  do_nothing(api.HardwareDevice_Type);
  do_nothing(api.HardwareDevice_VendorId);
  do_nothing(api.HardwareDevice_Vendor);
  do_nothing(api.HardwareDevice_DeviceId);
  do_nothing(api.HardwareDevice_Metadata);
  do_nothing(api.EpDevice_EpName);
  do_nothing(api.EpDevice_EpVendor);
  do_nothing(api.EpDevice_EpMetadata);
  do_nothing(api.EpDevice_EpOptions);
  do_nothing(api.EpDevice_Device);
  do_nothing(api.ReleaseExternalInitializerInfo);
  do_nothing(api.ExternalInitializerInfo_GetFilePath);
  do_nothing(api.ExternalInitializerInfo_GetFileOffset);
  do_nothing(api.ExternalInitializerInfo_GetByteSize);
  do_nothing(api.EpDevice_MemoryInfo);
  do_nothing(api.SyncStream_GetHandle);
  do_nothing(api.ReleaseSyncStream);
  do_nothing(api.ReleaseDeviceEpIncompatibilityDetails);
  do_nothing(api.RunOptionsSetSyncStream);
}

}  // namespace

void add_refusals(OrtApi& api) {
  refuse_strings(api);
  refuse_other_values(api);
  refuse_custom_ops(api);
  refuse_graph_access(api);
  refuse_replaced_weights(api);
  refuse_denotations(api);
  refuse_current_gpu(api);
  refuse_other_providers(api);
  ignore_absent_objects(api);
}

}  // namespace stepdown::ort

#undef STEPDOWN_REFUSE
