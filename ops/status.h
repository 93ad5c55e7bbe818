// Between TensorFlow's statuses and our exceptions, none of which may reach TensorFlow.
#pragma once

#include <new>
#include <stdexcept>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tensorflow {}

namespace tfsc::ops {

namespace tf = ::tensorflow;

// A failure that TensorFlow reported, on its way back to TensorFlow.
struct StatusError {
  absl::Status status;
};

inline void Check(absl::Status status) {
  if (!status.ok()) throw StatusError{std::move(status)};
}

// For an input that cannot be unpacked.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(absl::StrCat(parts...));
}

template <class Body>
absl::Status Guard(const Body& body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const StatusError& error) {
    return error.status;
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Out of memory.");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace tfsc::ops
