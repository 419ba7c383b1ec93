// ONNX Runtime's schema, which is too small to need generated code:
//   table KeyValue { key: string (key); value: string; }
//   table TrtTable { dict: [KeyValue]; }
#include <flatbuffers/flatbuffers.h>

#include "base/fail.h"
#include "table/formats.h"

namespace tare {
namespace {

namespace fb = flatbuffers;

constexpr fb::voffset_t key_field = 4, value_field = 6, dict_field = 4;

struct KeyValue : fb::Table {
  const fb::String* text(fb::voffset_t field) const { return GetPointer<const fb::String*>(field); }
  bool Verify(fb::Verifier& verifier) const {
    const auto has = [&](fb::voffset_t field) {
      return VerifyOffsetRequired(verifier, field) && verifier.VerifyString(text(field));
    };
    return VerifyTableStart(verifier) && has(key_field) && has(value_field) && verifier.EndTable();
  }
};

struct TrtTable : fb::Table {
  const auto* dict() const { return GetPointer<const fb::Vector<fb::Offset<KeyValue>>*>(dict_field); }
  bool Verify(fb::Verifier& verifier) const {
    return VerifyTableStart(verifier) && VerifyOffsetRequired(verifier, dict_field) && verifier.VerifyVector(dict()) &&
           verifier.VerifyVectorOfTables(dict()) && verifier.EndTable();
  }
};

}  // namespace

Table parse_flatbuffers(std::string_view bytes, const fs::path& file) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE || !fb::Verifier(data, bytes.size()).VerifyBuffer<TrtTable>())
    fail("{}: is no calibration table, or a damaged one. Copy or write it again.", file.string());
  Table table{.format = TableFormat::flatbuffers};
  for (const KeyValue* entry : *fb::GetRoot<TrtTable>(data)->dict()) {
    const std::string name = entry->text(key_field)->str();
    try {
      add_range(table, name, parse_range(entry->text(value_field)->str(), table));
    } catch (const Error& problem) {
      fail("{}: tensor {:?}: {}. Calibrate again.", file.string(), name, problem.what());
    }
  }
  return table;
}

std::string flatbuffers_table(const Table& table) {
  fb::FlatBufferBuilder builder;
  std::vector<fb::Offset<KeyValue>> entries;
  for (const auto& [name, bounds] : table.ranges) {
    const auto key = builder.CreateString(name), value = builder.CreateString(range_text(bounds));
    const auto start = builder.StartTable();
    builder.AddOffset(key_field, key);
    builder.AddOffset(value_field, value);
    entries.emplace_back(builder.EndTable(start));
  }
  const auto dict = builder.CreateVector(entries);
  const auto start = builder.StartTable();
  builder.AddOffset(dict_field, dict);
  builder.Finish(fb::Offset<TrtTable>(builder.EndTable(start)));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

}  // namespace tare
