// Why a driver gives no GPU. Only the stub's signs were seen on a real machine; the others come
// from reports, so a cause that is inferred is worded as likely.

#include <cuda.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "plugins/cuda/discovery/diagnosis.hpp"

namespace stepdown::cuda {
namespace {

// NVIDIA's PCI ids rise with the generation.
constexpr int kFirstMaxwellId = 0x1340;
constexpr int kFirstTuringId = 0x1e00;

constexpr int kAdvisedRelease = 580;

int likely_capability(const Machine& machine) {
  int newest = machine.cards.empty() ? kFirstTuringId : 0;
  for (const Card& card : machine.cards) newest = std::max(newest, card.id);
  if (newest < kFirstMaxwellId) return 30;
  return newest < kFirstTuringId ? 50 : 75;
}

std::string cards_text(const Machine& machine) {
  std::vector<std::string> cards;
  cards.reserve(machine.cards.size());
  for (const Card& card : machine.cards) {
    cards.push_back(fmt::format("NVIDIA card 10de:{:04x} at {}", card.id, card.bus));
  }
  if (cards.size() > 2) return fmt::format("{} and {} more", cards[0], cards.size() - 1);
  return cards.empty() ? "no NVIDIA card on the PCI bus"
                       : fmt::format("{}", fmt::join(cards, ", "));
}

// 580 for "580.65.06", and 0 if it isn't known.
int release_of(const std::string& version) { return std::atoi(version.c_str()); }

std::string driver_to_install(const Machine& machine) {
  return fmt::format("NVIDIA's driver {}{}", kAdvisedRelease,
                     likely_capability(machine) < 75 ? ", the last for this GPU" : " or newer");
}

Reason no_gpu() {
  return {.code = "device.none",
          .message = "This machine has no NVIDIA GPU.",
          .remedy = "None is needed on a machine without one."};
}

Reason missing(const Machine& machine) {
  Reason reason{.code = "driver.missing",
                .message = "NVIDIA's driver is not installed.",
                .found = cards_text(machine) + "; no CUDA driver library",
                .required = "NVIDIA's driver, with its CUDA library",
                .remedy = fmt::format("Install {}, and reboot.", driver_to_install(machine))};
  if (machine.container && machine.management) {
    reason.message = "The container likely has the GPU, but not the compute capability.";
    reason.found += ", though NVML is there";
    reason.remedy = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility.";
  } else if (machine.container) {
    reason.message = "The container was likely started without the GPU.";
    reason.remedy =
        "Start it with --gpus all (Docker), --nv (Apptainer) or a GPU limit (Kubernetes).";
    if (machine.module.empty()) {
      reason.remedy += fmt::format(" On the host, install {}.", driver_to_install(machine));
    }
  } else if (!machine.module.empty()) {
    reason.message = "NVIDIA's driver is installed without its CUDA library.";
    reason.remedy =
        fmt::format("Install the CUDA library of driver {} (on Debian, libcuda1).", machine.module);
  }
  return reason;
}

Reason not_loaded(const Machine& machine) {
  Reason reason{.code = "driver.not_loaded",
                .message = "NVIDIA's kernel module is likely not loaded.",
                .found = cards_text(machine) + "; no kernel module",
                .required = "the kernel module nvidia"};
  if (machine.nouveau) {
    reason.found += "; nouveau is loaded";
    reason.remedy += "Blacklist nouveau and reboot. ";
  }
  if (machine.secure_boot) {
    reason.found += "; Secure Boot is on";
    reason.remedy += "Sign the module and enrol its key (mokutil), or turn Secure Boot off. ";
  }
  reason.remedy += "Run `modprobe nvidia`; if that fails, reinstall the driver for this kernel.";
  return reason;
}

Reason hidden(const std::string& value) {
  return {.code = "device.hidden",
          .message = "CUDA_VISIBLE_DEVICES likely hides every GPU.",
          .found = fmt::format("CUDA_VISIBLE_DEVICES='{}'", value),
          .required = "numbers or UUIDs of this machine's GPUs",
          .remedy = "Unset CUDA_VISIBLE_DEVICES, or set it to what `nvidia-smi -L` lists."};
}

// A list that starts with 0 shows the first GPU, if there is one.
bool may_hide_every_gpu(const Machine& machine) {
  return machine.visible && *machine.visible != "0" && !machine.visible->starts_with("0,");
}

Reason no_permission(const Machine& machine, const Denial& denial) {
  Reason reason{.code = "device.no_permission",
                .message = "This process may not open the GPU.",
                .found = fmt::format("opening {} gives {}", denial.node,
                                     denial.by_cgroup ? "EPERM" : "EACCES"),
                .required = "read and write access to /dev/nvidia*"};
  if (denial.by_cgroup && machine.container) {
    reason.message = "The container has likely lost its rule for the GPU's devices.";
    reason.remedy =
        "Restart the container. A reload of systemd on the host takes the rule away, unless the "
        "container names the devices (--device, or CDI).";
  } else if (denial.by_cgroup) {
    reason.message = "A cgroup likely keeps this process from the GPU.";
    reason.remedy = "Ask the scheduler for a GPU, or allow it in the service (DeviceAllow).";
  } else if (!denial.group.empty()) {
    reason.remedy = fmt::format("Join the group {}, and log in again.", denial.group);
  } else {
    reason.remedy = fmt::format(
        "Have an administrator look at the permissions of {}, and at SELinux or AppArmor.",
        denial.node);
  }
  if (machine.visible && (machine.visible->empty() || machine.visible->starts_with('-'))) {
    reason.remedy += " Unset CUDA_VISIBLE_DEVICES too.";
  }
  return reason;
}

Reason no_instance(const Machine& machine, const std::string& status) {
  return {.code = "device.no_instance",
          .message = "The GPU is in MIG mode, and this process sees no instance of it.",
          .found = status + "; NVML shows MIG on, and no instance",
          .required = "a MIG instance, or a GPU with MIG off",
          .remedy = fmt::format(
              "Have an administrator create an instance (`nvidia-smi mig -cgi PROFILE -C`){}, or "
              "turn MIG off (`nvidia-smi -mig 0`).",
              machine.container ? " if there is none, and give it to the container" : "")};
}

Reason no_device(const Machine& machine, const std::string& status) {
  if (machine.denied) return no_permission(machine, *machine.denied);
  if (!machine.cards.empty() && machine.module.empty()) return not_loaded(machine);
  if (machine.undivided_mig) return no_instance(machine, status);
  if (may_hide_every_gpu(machine)) return hidden(machine.visible.value_or(""));
  if (machine.cards.empty() && machine.module.empty()) return no_gpu();
  if (machine.container) {
    return {.code = "device.hidden",
            .message = "The container likely has the driver, but no GPU.",
            .found = fmt::format("{}; {}", cards_text(machine), status),
            .required = "a GPU that is passed into the container",
            .remedy = "Start it with --gpus all, and NVIDIA_VISIBLE_DEVICES unset or 'all'."};
  }
  Reason reason{
      .code = "driver.failed",
      .message = "NVIDIA's driver runs, but finds no GPU.",
      .found = fmt::format("{}; kernel module {}; {}", cards_text(machine), machine.module, status),
      .required = "a driver that takes this card",
      .remedy = "The NVRM lines of `dmesg` tell why the driver left the card alone."};
  const int release = release_of(machine.module);
  const bool too_new = likely_capability(machine) < 75 && release > kAdvisedRelease;
  if (too_new || (release != 0 && release < kAdvisedRelease))
    reason.remedy +=
        fmt::format(" If it doesn't support it, install {}.", driver_to_install(machine));
  return reason;
}

Reason mismatch(const Machine& machine, const DriverFacts& driver, const std::string& status) {
  Reason reason{.code = "driver.mismatch",
                .message = "The driver was likely upgraded, and the machine not rebooted.",
                .found = fmt::format("library {}; kernel module {}; {}", driver.path,
                                     machine.module.empty() ? "unknown" : machine.module, status),
                .required = "a library and a kernel module of one version",
                .remedy = "Reboot."};
  const auto release = [](const std::string& version) {
    double number = 0;  // Not by strtod, which follows the host's locale.
    std::from_chars(version.data(), version.data() + version.size(), number);
    return number;
  };
  const bool older =
      release(driver.version) > 0 && release(driver.version) < release(machine.module);
  if (driver.status == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) {
    reason.message =
        "A forward-compatibility library is in use, which only data-centre GPUs allow.";
    reason.remedy =
        fmt::format("Upgrade the host's driver{}, and take {} off the loader's path.",
                    driver.version.empty() ? "" : " to " + driver.version, driver.folder);
  } else if (older || (driver.path + driver.folder).find("compat") != std::string::npos) {
    reason.message = "Another driver's library likely hides the host's own.";
    reason.remedy = fmt::format(
        "Take {} off the loader's path (LD_LIBRARY_PATH, /etc/ld.so.conf.d).", driver.folder);
  } else if (machine.container) {
    reason.remedy = "Reboot the host. If the image has a driver library of its own, remove that.";
  }
  return reason;
}

Reason failed_to_start(const Machine& machine, const DriverFacts& driver) {
  const std::string& status = driver.status_text;
  Reason reason{
      .code = "driver.failed",
      .message = "NVIDIA's driver failed to start.",
      .found = fmt::format("{} in {}", status, driver.path),
      .required = "a driver that starts",
      .remedy =
          "If `nvidia-smi` fails too, see what `dmesg` says, and reboot or reinstall the driver. "
          "If it works, look for a sandbox or a limit that only this process has."};
  switch (driver.status) {
    case CUDA_SUCCESS:
    case CUDA_ERROR_NO_DEVICE: return no_device(machine, status);
    case CUDA_ERROR_INVALID_DEVICE: return machine.visible ? hidden(*machine.visible) : reason;
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: return mismatch(machine, driver, status);
    case CUDA_ERROR_SYSTEM_NOT_READY:
      reason.code = "driver.not_ready";
      reason.message = "The GPUs are likely waiting for NVIDIA's fabric manager.";
      reason.remedy =
          "Run `systemctl start nvidia-fabricmanager`. Just after a boot, wait a minute.";
      return reason;
    default: break;
  }
  if (machine.denied) return no_permission(machine, *machine.denied);
  if (!machine.cards.empty() && machine.module.empty()) return not_loaded(machine);
  if (driver.status == CUDA_ERROR_UNKNOWN) {
    reason.message = machine.unified_memory
                         ? "The nvidia_uvm module is likely stuck, as after a suspend."
                         : "The nvidia_uvm module is likely not loaded.";
    reason.remedy = machine.unified_memory
                        ? "Run `rmmod nvidia_uvm; modprobe nvidia_uvm`, or reboot."
                        : "Run `modprobe nvidia_uvm; nvidia-modprobe -u -c 0`, or reboot.";
  }
  return reason;
}

Reason stub(const Machine& machine, const DriverFacts& driver) {
  Reason reason{.code = "driver.stub",
                .message = "The toolkit's stub was found in place of NVIDIA's driver.",
                .found = driver.path,
                .required = "the driver's own library",
                .remedy = fmt::format(
                    "Take {} off the loader's path (LD_LIBRARY_PATH); it is only for linking.",
                    driver.folder)};
  if (machine.module.empty()) {
    reason.remedy += machine.cards.empty()
                         ? " No NVIDIA card is in sight, either."
                         : fmt::format(" Install {}.", driver_to_install(machine));
  }
  return reason;
}

bool sees_no_gpu(const DriverFacts& driver) {
  return driver.status == CUDA_SUCCESS || driver.status == CUDA_ERROR_NO_DEVICE;
}

bool is_hidden(const Machine& machine, const DriverFacts& driver) {
  if (driver.status == CUDA_ERROR_INVALID_DEVICE) return machine.visible.has_value();
  return sees_no_gpu(driver) && may_hide_every_gpu(machine);
}

// The driver is Windows's, so nothing about Linux's kernel module or packages would help.
Reason under_wsl(const Machine& machine, const DriverFacts& driver) {
  const std::string status = fmt::format("{} in {}", driver.status_text, driver.path);
  if (machine.wsl_driver && driver.path.find("/wsl/") == std::string::npos) {
    return {.code = "driver.mismatch",
            .message = "A driver for Linux is in use, and under WSL only that of Windows works.",
            .found = status,
            .required = fmt::format("the driver in {}", kWslFolder),
            .remedy = fmt::format("Remove the NVIDIA driver's package from {}, or put {} first in "
                                  "LD_LIBRARY_PATH.",
                                  driver.folder, kWslFolder)};
  }
  // A container is given the driver in a folder of its own.
  if (driver.path.empty() || (!machine.wsl_driver && !machine.container)) {
    return {.code = "device.none",
            .message = "WSL has no NVIDIA driver. For an NVIDIA card, install one in Windows.",
            .remedy = "None is needed without an NVIDIA GPU. A driver inside WSL never helps."};
  }
  if (is_hidden(machine, driver)) return hidden(machine.visible.value_or(""));
  return {
      .code = "driver.failed",
      .message = "The driver that Windows lends WSL gives no GPU.",
      .found = status,
      .required = "a driver that starts",
      .remedy = "Run `wsl --shutdown` in Windows. If it stays, see what `nvidia-smi` says there."};
}

// It has no stubs, containers or device nodes to suspect.
Reason on_windows(const Machine& machine, const DriverFacts& driver) {
  const std::string install = fmt::format("install {}, and reboot.", driver_to_install(machine));
  if (driver.path.empty()) {
    Reason reason = missing({.cards = machine.cards});
    if (!machine.module.empty())
      reason.message = "NVIDIA's driver is installed without nvcuda.dll.";
    return reason;
  }
  if (!machine.cards.empty() && machine.module.empty()) {
    return {.code = "driver.not_loaded",
            .message = "The GPU is likely not run by NVIDIA's driver.",
            .found = cards_text(machine) + "; its driver is not nvlddmkm",
            .required = "the kernel driver nvlddmkm",
            .remedy = "Enable the GPU in Device Manager, or " + install};
  }
  const bool sees_none = sees_no_gpu(driver);
  if (is_hidden(machine, driver)) return hidden(machine.visible.value_or(""));
  if (sees_none && machine.cards.empty()) return no_gpu();
  return {
      .code = "driver.failed",
      .message = sees_none ? "NVIDIA's driver runs, but finds no GPU."
                           : "NVIDIA's driver failed to start.",
      .found = fmt::format("{}; {} in {}", cards_text(machine), driver.status_text, driver.path),
      .required = "a driver that starts",
      .remedy = "See what Device Manager says of the GPU. If it is enabled, " + install};
}

Reason about_the_driver(const Machine& machine, const Software& software) {
  const DriverFacts& driver = software.driver;
  if (driver.status == CUDA_ERROR_OUT_OF_MEMORY)
    return no_address_space(machine.address_space, driver.status_text + " in " + driver.path);
  if (software.windows && driver.load_error.empty()) return on_windows(machine, driver);
  if (machine.wsl && driver.load_error.empty()) return under_wsl(machine, driver);
  if (driver.path.empty()) return missing(machine);
  if (driver.load_error.empty()) {
    return driver.status == CUDA_ERROR_STUB_LIBRARY ? stub(machine, driver)
                                                    : failed_to_start(machine, driver);
  }
  return {.code = "library.unloadable",
          .message = "The library of NVIDIA's driver doesn't load.",
          .found = driver.load_error,
          .required = "a whole driver",
          .remedy = "Reinstall NVIDIA's driver."};
}

}  // namespace

Reason no_address_space(const AddressSpace& space, const std::string& status) {
  Reason reason{.code = "process.address_space",
                .message = "NVIDIA's driver can't reserve memory or addresses in this process.",
                .found = status,
                .required = "room for the driver's address space",
                .remedy =
                    "Free some of the host's memory. A sanitizer or a debugging allocator in "
                    "the process can also take the addresses that the driver wants."};
  if (space.protected_by_asan) {
    reason.message = "AddressSanitizer likely guards addresses that NVIDIA's driver needs.";
    reason.remedy = "Add protect_shadow_gap=0 to ASAN_OPTIONS.";
  } else if (space.limited) {
    reason.message = "A limit on virtual memory likely keeps NVIDIA's driver from starting.";
    reason.remedy = "Lift it (`ulimit -v unlimited`): the driver reserves far more than it uses.";
  }
  return reason;
}

Reason explain_driver(const Machine& machine, const Software& software) {
  const DriverFacts& driver = software.driver;
  if (driver.path.empty() && machine.cards.empty() && machine.module.empty() &&
      !machine.management && !machine.wsl) {
    return no_gpu();
  }
  const int capability = likely_capability(machine);
  const std::optional<Reason> later = fit_without_driver(capability, software);
  if (later && capability < 50) {
    Reason reason = *later;
    reason.message = "No CUDA that Stepdown can use is likely to support this GPU.";
    reason.found = cards_text(machine) + ", by its number older than Maxwell";
    return reason;
  }
  Reason reason = about_the_driver(machine, software);
  if (reason.code == "device.none") return reason;
  // An old driver fails in ways of its own, and has to go anyway.
  if (driver.cuda != 0 && driver.cuda < 12000 && reason.code != "driver.mismatch") {
    auto result = fit({.capability = capability}, software);
    Reason too_old = std::get<Reason>(std::move(result));
    if (reason.code.starts_with("device.")) too_old.remedy += " " + reason.remedy;
    return too_old;
  }
  if (later) reason.remedy += fmt::format(" Then {}.", phrase(later->remedy));
  return reason;
}

}  // namespace stepdown::cuda
