// stepdown._core: the public API as it is, without the GIL. The package makes it Python.

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <mutex>

#include <stepdown/stepdown.hpp>

#include "sdk/python/custom_ops.hpp"
#include "sdk/python/gil.hpp"

namespace {

namespace nb = nanobind;
using namespace stepdown;
using namespace stepdown::python;
using stepdown::detail::printable;
using namespace std::chrono_literals;

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Input = std::tuple<nb::bytes, Type, Shape, std::optional<Bytes>>;
using Path = std::filesystem::path;
using Settings = std::vector<std::pair<std::string, std::string>>;
// The files of external data by location, and the adapters of custom ops by domain and name.
using Supplements = std::pair<std::vector<std::pair<nb::bytes, nb::bytes>>,
                              std::vector<std::tuple<nb::bytes, nb::bytes, nb::object>>>;

// Names need not be UTF-8.
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return std::as_bytes(std::span(bytes.c_str(), bytes.size()));
}

nb::tuple fields_of(const Reason& r) {
  return nb::make_tuple(printable(r.code), printable(r.message), printable(r.found),
                        printable(r.required), printable(r.remedy));
}

nb::object python_error_of(const Error& error) {
  return nb::module_::import_("stepdown._reasons").attr("Error")(*fields_of(error.reason()));
}

// Raises the error from its cause. KeyboardInterrupt and SystemExit go on as they are.
[[noreturn]] void raise_from(const Error& error, const nb::python_error& cause) {
  if (!cause.matches(PyExc_Exception)) throw nb::python_error(cause);
  const nb::object raised = python_error_of(error);
  raised.attr("__cause__") = cause.value();
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
  throw nb::python_error();
}

Options options_from(const Settings& settings) {
  Options options;
  for (const auto& [name, value] : settings) options.set(name, value);
  return options;
}

std::vector<TensorView> views_of(const std::vector<Input>& inputs) {
  std::vector<TensorView> views;
  for (const auto& [name, type, shape, data] : inputs) {
    views.push_back({{name.c_str(), name.size()}, type, shape});
    if (data) views.back().bytes = std::as_bytes(std::span(data->data(), data->size()));
  }
  return views;
}

// Holds the tensor of a DLPack capsule, of either version.
class SharedInput {
 public:
  explicit SharedInput(const nb::ndarray<nb::ro>& array) : array_(array) {
    const nb::dlpack::dtype type = array.dtype();
    borrowed_.dl_tensor = {
        .data = const_cast<void*>(array.data()),
        .device = {std::bit_cast<DLDeviceType>(array.device_type()), array.device_id()},
        .ndim = static_cast<int>(array.ndim()),
        .dtype = {type.code, type.bits, type.lanes},
        .shape = const_cast<std::int64_t*>(array.shape_ptr()),
        .strides = const_cast<std::int64_t*>(array.stride_ptr()),
        .byte_offset = 0};
  }

  [[nodiscard]] const DLManagedTensor* get() const { return &borrowed_; }

 private:
  nb::ndarray<nb::ro> array_;
  DLManagedTensor borrowed_{};
};

// Inputs by name, the caller's stream, and whether outputs are to stay on the device.
using Sharing = std::tuple<std::vector<std::pair<nb::bytes, SharedInput>>, std::intptr_t, bool>;

// One output of a run, wherever it lies.
class SharedOutput {
 public:
  SharedOutput(std::shared_ptr<const Outputs> outputs, std::size_t index)
      : outputs_(std::move(outputs)), index_(index) {}

  [[nodiscard]] std::pair<int, int> device() const {
    const DlpackDevice found = outputs_->device(index_);
    return {found.type, found.id};
  }

  // nanobind's array makes the capsules, of either version.
  [[nodiscard]] nb::ndarray<nb::array_api> share(std::intptr_t stream) const {
    DLManagedTensor* managed = outputs_->to_dlpack(index_, std::bit_cast<void*>(stream));
    const nb::capsule owner(managed, [](void* owned) noexcept {
      auto* tensor = static_cast<DLManagedTensor*>(owned);
      tensor->deleter(tensor);
    });
    const DLTensor& tensor = managed->dl_tensor;
    const std::vector<std::size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    const nb::dlpack::dtype type{tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes};
    return {tensor.data,
            shape.size(),
            shape.data(),
            owner,
            tensor.strides,
            type,
            tensor.device.device_type,
            tensor.device.device_id};
  }

  void copy_to_host(const nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>& to) const {
    const WithoutGil released;
    outputs_->copy_to_host(index_, std::as_writable_bytes(std::span(to.data(), to.size())));
  }

 private:
  std::shared_ptr<const Outputs> outputs_;
  std::size_t index_;
};

// These two give a name, a type, a shape and the elements for each output.
nb::list shared_outputs_of(const std::shared_ptr<const Outputs>& outputs) {
  nb::list all;
  for (std::size_t i = 0; i < outputs->size(); ++i) {
    const TensorView& each = (*outputs)[i];
    all.append(
        nb::make_tuple(bytes_of(each.name), each.type, each.shape, SharedOutput(outputs, i)));
  }
  return all;
}

nb::list arrays_of(std::unique_ptr<Outputs> made) {
  const Outputs& outputs = *made;
  const nb::capsule owner(made.release(),
                          [](void* owned) noexcept { delete static_cast<Outputs*>(owned); });
  nb::list all;
  for (const TensorView& each : outputs) {
    // The memory is this run's alone, so the caller may write to it.
    const nb::ndarray<nb::numpy, std::uint8_t> data(const_cast<std::byte*>(each.bytes.data()),
                                                    {each.bytes.size()}, owner);
    all.append(nb::make_tuple(bytes_of(each.name), each.type, each.shape, data));
  }
  return all;
}

nb::list list_of(const std::vector<Port>& ports) {
  nb::list all;
  for (const Port& port : ports) {
    nb::list axes;
    for (const std::string& name : port.axis_names) axes.append(printable(name));
    all.append(nb::make_tuple(bytes_of(port.name), port.type, port.shape, axes));
  }
  return all;
}

// Keeps messages until Python asks for them.
class Listener {
 public:
  nb::list take_messages() {
    std::unique_lock lock(mutex_);
    const auto taken = std::exchange(messages_, {});
    lock.unlock();
    nb::list all;
    for (const auto& [line, reason] : taken) all.append(nb::make_tuple(line, fields_of(reason)));
    return all;
  }

 protected:
  Options listening(const Settings& settings, const Supplements& supplements) {
    Options options = options_from(settings);
    const auto& [files, ops] = supplements;
    for (const auto& [location, contents] : files)
      options.add_external_data(location.c_str(), span_of(contents));
    for (const auto& [domain, name, adapter] : ops)
      add_python_op(options, domain.c_str(), name.c_str(), adapter);
    options.on_message([this](const std::string& line, const Reason& reason) {
      const std::lock_guard lock(mutex_);
      messages_.emplace_back(line, reason);
    });
    return options;
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<std::string, Reason>> messages_;
};

class Handle : public Listener {
 public:
  template <class Model>
  Handle(const Model& model, const Settings& settings, const Supplements& supplements) {
    const Options options = listening(settings, supplements);
    const WithoutGil released;
    session_ = std::make_unique<Session>(model, options);
  }

  [[nodiscard]] const Session& session() const { return *session_; }

  [[nodiscard]] nb::tuple metadata() const {
    const Metadata from = session_->metadata();
    nb::list properties;
    for (const auto& [key, value] : from.properties)
      properties.append(nb::make_tuple(bytes_of(key), bytes_of(value)));
    nb::list texts;
    for (const std::string& text : {from.producer, from.producer_version, from.description,
                                    from.domain, from.graph_name, from.graph_description})
      texts.append(bytes_of(text));
    return nb::make_tuple(texts, from.version, properties);
  }

  void prepare(const std::vector<Input>& inputs) const {
    const std::vector<TensorView> views = views_of(inputs);
    const WithoutGil released;
    session_->prepare(views);
  }

  [[nodiscard]] State state(const std::vector<std::pair<nb::bytes, nb::bytes>>& pairs) const {
    std::vector<std::pair<std::string, std::string>> names;
    names.reserve(pairs.size());
    for (const auto& [output, input] : pairs) names.emplace_back(output.c_str(), input.c_str());
    return session_->state(names);
  }

  // Only the main thread gets Ctrl-C, so only its runs take the GIL to look, and those that have a
  // callback to ask.
  [[nodiscard]] nb::list run(const std::vector<Input>& inputs, double timeout, bool in_main_thread,
                             State* state, const std::vector<nb::bytes>& asked,
                             const nb::object& callback, const Sharing& sharing) const {
    const std::vector<TensorView> views = views_of(inputs);
    std::optional<nb::python_error> interruption;
    const bool has_callback = !callback.is_none();
    auto next_look = std::chrono::steady_clock::now() + (has_callback ? 0ms : 50ms);
    RunOptions options{.timeout = std::chrono::duration<double>(timeout), .state = state};
    for (const nb::bytes& name : asked) options.outputs.emplace_back(name.c_str());
    const auto& [shared_inputs, stream, device_outputs] = sharing;
    for (const auto& [name, tensor] : shared_inputs)
      options.dlpack_inputs.push_back({name.c_str(), tensor.get()});
    options.stream = std::bit_cast<void*>(stream);
    options.device_outputs = device_outputs;
    options.is_cancelled = [&] {
      if (must_leave()) return true;
      if (!in_main_thread && !has_callback) return false;
      if (std::chrono::steady_clock::now() < next_look) return false;
      const nb::gil_scoped_acquire held;
      next_look = std::chrono::steady_clock::now() + 50ms;
      try {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        return has_callback && static_cast<bool>(nb::bool_(callback()));
      } catch (nb::python_error& error) {
        interruption.emplace(std::move(error));
        return true;
      }
    };
    CustomOpFailure failure;
    std::unique_ptr<Outputs> made;
    try {
      const WithoutGil released;
      made = std::make_unique<Outputs>(session_->run(views, std::move(options)));
    } catch (const Error& error) {
      if (failure.exception) raise_from(error, *failure.exception);
      if (!interruption) throw;
    }
    if (interruption) throw nb::python_error(*interruption);
    return device_outputs ? shared_outputs_of(std::move(made)) : arrays_of(std::move(made));
  }

 private:
  std::unique_ptr<Session> session_;
};

class TrainerHandle : public Listener {
 public:
  using Recipe =
      std::tuple<std::string, std::string, double, double, std::uint64_t, std::vector<std::string>>;

  template <class Model>
  TrainerHandle(const Model& model, const Recipe& recipe, const Settings& settings,
                const Supplements& supplements) {
    const Options options = listening(settings, supplements);
    const WithoutGil released;
    trainer_ = std::make_unique<Trainer>(
        model, std::apply([](const auto&... each) { return Training{each...}; }, recipe), options);
  }

  [[nodiscard]] const Trainer& trainer() const { return *trainer_; }

  // The targets come last.
  std::pair<double, double> score(const std::vector<Input>& tensors, bool learns) {
    std::vector<TensorView> views = views_of(tensors);
    const TensorView targets = views.at(views.size() - 1);
    views.pop_back();
    const WithoutGil released;
    const Scores scores =
        learns ? trainer_->step(views, targets) : trainer_->evaluate(views, targets);
    return {scores.loss, scores.accuracy};
  }

  nb::list predict(const std::vector<Input>& inputs) {
    const std::vector<TensorView> views = views_of(inputs);
    return arrays_from([&] { return trainer_->predict(views); });
  }

  nb::list weights() {
    return arrays_from([&] { return trainer_->weights(); });
  }

  void set_weights(const std::vector<Input>& weights) {
    const std::vector<TensorView> views = views_of(weights);
    const WithoutGil released;
    trainer_->set_weights(views);
  }

  template <auto Member, class Argument>
  void call(const Argument& argument) {
    const WithoutGil released;
    (*trainer_.*Member)(argument);
  }

 private:
  static nb::list arrays_from(const std::function<Outputs()>& compute) {
    std::unique_ptr<Outputs> made;
    {
      const WithoutGil released;
      made = std::make_unique<Outputs>(compute());
    }
    return arrays_of(std::move(made));
  }

  std::unique_ptr<Trainer> trainer_;
};

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A parked thread keeps its objects.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object raised = python_error_of(error);
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
  module.attr("version") = stepdown_version();
  module.def("before_exit", before_exit);
  module.def("after_fork", after_fork);
  module.def("backends", [](const Settings& settings) {
    const Options options = options_from(settings);
    const WithoutGil released;
    return backends(options);
  });
  nb::class_<Listener>(module, "Listener").def("take_messages", &Listener::take_messages);
  nb::class_<TrainerHandle, Listener>(module, "Trainer")
      .def("__init__",
           [](TrainerHandle* self, const nb::bytes& model, const TrainerHandle::Recipe& recipe,
              const Settings& settings, const Supplements& supplements) {
             new (self) TrainerHandle(span_of(model), recipe, settings, supplements);
           })
      .def(nb::init<const Path&, const TrainerHandle::Recipe&, const Settings&,
                    const Supplements&>())
      .def("ports", [](const TrainerHandle& self) { return list_of(self.trainer().inputs()); })
      .def("score", &TrainerHandle::score)
      .def("predict", &TrainerHandle::predict)
      .def("weights", &TrainerHandle::weights)
      .def("set_weights", &TrainerHandle::set_weights)
      .def("learning_rate",
           [](const TrainerHandle& self) { return self.trainer().learning_rate(); })
      .def("set_learning_rate", &TrainerHandle::call<&Trainer::set_learning_rate, double>)
      .def("set_weight_decay", &TrainerHandle::call<&Trainer::set_weight_decay, double>)
      .def("set_clip_norm", &TrainerHandle::call<&Trainer::set_clip_norm, double>)
      .def("set_ignore_index",
           &TrainerHandle::call<&Trainer::set_ignore_index, std::optional<std::int64_t>>,
           nb::arg().none())
      .def("set_accumulate", &TrainerHandle::call<&Trainer::set_accumulate, std::int64_t>)
      .def("set_note", &TrainerHandle::call<&Trainer::set_note, std::string>)
      .def("save", &TrainerHandle::call<&Trainer::save, Path>)
      .def("save_checkpoint", &TrainerHandle::call<&Trainer::save_checkpoint, Path>)
      .def("load_checkpoint", &TrainerHandle::call<&Trainer::load_checkpoint, Path>)
      .def("report", [](const TrainerHandle& self) { return self.trainer().report(); });
  nb::class_<SharedInput>(module, "SharedInput").def(nb::init<const nb::ndarray<nb::ro>&>());
  nb::class_<SharedOutput>(module, "SharedOutput")
      .def("device", &SharedOutput::device)
      .def("share", &SharedOutput::share)
      .def("copy_to_host", &SharedOutput::copy_to_host);
  nb::class_<State>(module, "State")
      .def("length", &State::length)
      .def("rewind", &State::rewind)
      .def("copy", &State::copy);
  nb::class_<Handle, Listener>(module, "Session")
      .def("__init__",
           [](Handle* self, const nb::bytes& model, const Settings& settings,
              const Supplements& supplements) {
             new (self) Handle(span_of(model), settings, supplements);
           })
      .def(nb::init<const Path&, const Settings&, const Supplements&>())
      .def("inputs", [](const Handle& self) { return list_of(self.session().inputs()); })
      .def("outputs", [](const Handle& self) { return list_of(self.session().outputs()); })
      .def("overridable_initializers",
           [](const Handle& self) { return list_of(self.session().overridable_initializers()); })
      .def("metadata", &Handle::metadata)
      .def("backend", [](const Handle& self) { return self.session().backend(); })
      .def("prepare", &Handle::prepare)
      .def("state", &Handle::state)
      .def("run", &Handle::run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("report", [](const Handle& self) { return self.session().report(); })
      .def("start_trace", [](const Handle& self) { self.session().start_trace(); })
      .def("stop_trace", [](const Handle& self) { return self.session().stop_trace(); });
}
