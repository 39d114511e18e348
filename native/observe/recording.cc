#include "observe/recording.h"

#include <fcntl.h>

#include <cmath>
#include <cstdio>

#include "observe/mirror.h"

namespace opwright {
namespace {

std::atomic<int64_t> written{0};  // bytes, by the whole process
std::atomic<int64_t> saved_count{0};

std::string Json(int64_t number) { return std::to_string(number); }

std::string Json(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
  Text text;
  const std::string digits((text << number).view());
  return digits.find_first_of(".e") == digits.npos ? digits + ".0" : digits;
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    char escape[8];
    snprintf(escape, sizeof escape, "\\u%04x", c & 0xFF);
    quoted += (c & 0xFF) < ' ' || c == '"' || c == '\\' ? std::string(escape) : std::string(1, c);
  }
  return quoted + '"';
}

std::string Json(bool truth) { return truth ? "true" : "false"; }

std::string Json(const OwSpan& text) {
  return Quoted({static_cast<const char*>(text.data), text.size});
}

template <class Item>
std::string Json(const void* items, size_t count) {
  std::string list;
  for (size_t i = 0; i < count; ++i)
    list += (i ? "," : "") + Json(static_cast<const Item*>(items)[i]);
  return "[" + list + "]";
}

// For a list of tensors it is their number, and for a sparse matrix its shape.
std::string Json(const OwValue& value) {
  const OwSpan* const span = value.v_span;
  switch (value.kind) {
    case OW_VALUE_INT: return Json(value.v_int);
    case OW_VALUE_BOOL: return Json(value.v_int != 0);
    case OW_VALUE_FLOAT: return Json(value.v_float);
    case OW_VALUE_STRING: return Json(*span);
    case OW_VALUE_BOOLS: return Json<bool>(span->data, span->size);
    case OW_VALUE_STRINGS: return Json<OwSpan>(span->data, span->size);
    case OW_VALUE_INTS: return Json<int64_t>(span->data, span->size);
    case OW_VALUE_FLOATS: return Json<double>(span->data, span->size);
    case OW_VALUE_TENSOR: return "1";
    case OW_VALUE_TENSORS: return Json(int64_t(span->size));
    case OW_VALUE_CSR: return Json<int64_t>(value.v_tensor->shape, 2);
    default: return "null";
  }
}

}  // namespace

Recording::Recording(const Running& running, const std::string& folder, int64_t limit)
    : limit_(limit), stem_(folder + "/" + running.choice.name + "-") {
  ForEachValue(running, [&](const Param&, const OwValue& value, bool is_result) {
    ForEachTensor(value, [&](const std::string&, const OwTensor& tensor) {
      if (!is_result) size_ += Span(tensor).count * Span(tensor).item_size;
    });
  });
  if (written + size_ <= limit) Build(running);
}

void Recording::Build(const Running& running) {
  std::string notes = running.choice.notes;
  std::string entries;
  data_.reserve(size_t(size_));
  ForEachValue(running, [&](const Param& param, const OwValue& value, bool is_result) {
    if (is_result) return;
    notes += ",\"arg:" + param.name + "\":" + Quoted(Json(value));
    ForEachTensor(value, [&](const std::string& suffix, const OwTensor& tensor) {
      const size_t begin = data_.size();
      const size_t ndim = size_t(tensor.ndim);
      const Mirror mirror(running, tensor);
      ForEachStretch(tensor, [&](int64_t offset, size_t bytes) {
        data_.insert(data_.end(), mirror.data() + offset, mirror.data() + offset + bytes);
      });
      const DType dtype = FromDLPack(tensor.dtype);
      std::vector<int64_t> shape(tensor.shape, tensor.shape + ndim);
      if (dtype == kComplex128) shape.push_back(2);  // safetensors has only its two float64 parts
      const std::string name = param.name + suffix;
      notes += ",\"layout:" + name + "\":\"[" +
               Json(reinterpret_cast<intptr_t>(tensor.data) & 255) + "," +
               Json<int64_t>(tensor.strides, ndim) + "]\"";
      entries += ",\"" + name + "\":{\"dtype\":\"" + kDTypes[dtype].safetensors +
                 "\",\"shape\":" + Json<int64_t>(shape.data(), shape.size()) +
                 ",\"data_offsets\":[" + std::to_string(begin) + "," +
                 std::to_string(data_.size()) + "]}";
    });
  });
  header_ = "{\"__metadata__\":{" + notes + "}" + entries + "}";
  header_.resize((header_.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header_.size();
  header_.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  size_ += int64_t(header_.size());
}

void Recording::Save(Text& outcome) {
  if (saved_.exchange(true)) return;
  if (header_.empty() || written.fetch_add(size_) + size_ > limit_) {
    if (!header_.empty()) written -= size_;
    outcome << "The call was not recorded: its " << size_ << " bytes pass the " << limit_ - written
            << " that OPWRIGHT_RECORD_LIMIT leaves. Raise that.";
    return;
  }
  Text path;
  Text partial;
  path << stem_ << getpid() << '-' << ++saved_count << ".safetensors";
  partial << path.view() << ".partial";
  const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  bool whole = file >= 0 && WriteAll(file, header_) && WriteAll(file, {data_.data(), data_.size()});
  if (file >= 0) whole &= close(file) == 0;
  if (whole && rename(partial.c_str(), path.c_str()) == 0) {
    const char* const quote = path.view().find_first_of(" $&;()") == path.view().npos ? "" : "'";
    outcome << "To run the call again: opwright replay " << quote << path.view() << quote;
    return;
  }
  outcome << "The call was not recorded: " << path.view() << " cannot be written (errno " << errno
          << "). Check OPWRIGHT_RECORD, and the disk's space.";
  unlink(partial.c_str());
}

}  // namespace opwright
