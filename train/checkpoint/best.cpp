#include <tessera/train/checkpoint/best.h>
#include <tessera/train/config/section.h>
#include <tessera/train/config/yaml.h>

namespace tessera {

static void describe(config::Section& section, BestRecord& record) {
  section.key("step", record.step, "The checkpoint.").required();
  section.key("metric", record.metric, "What it was judged by.").required();
  section.key("value", record.value, "What it reached.").required();
  section.key("basis", record.basis, "A fingerprint of the evaluation.");
}

std::string to_yaml(const BestRecord& record) { return config::to_yaml(config::write(record)) + '\n'; }

BestRecord parse_best_record(const std::string& yaml, const std::string& source) {
  BestRecord record;
  try {
    config::read(config::parse_yaml(yaml, {.source = source}), record);
  } catch (const InputError& fault) {
    fail<InputError>("{}. Delete the file to forget which checkpoint was best.", fault.what());
  }
  return record;
}

}  // namespace tessera
