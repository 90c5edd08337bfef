#include <thread>

#include <sys/resource.h>

#include <tessera/train/data/sets/tar/tar.h>

#include "train/data/stored_sets.h"
#include "train/support/job.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

const std::string end_mark(1024, '\0');

/// A ustar header. `size` is its field as it is stored.
std::string header(const std::string& name, const std::string& size, char type = '0') {
  std::string block(512, '\0');
  const auto put = [&](size_t at, const std::string& field) { block.replace(at, field.size(), field); };
  put(0, name);
  put(124, size);
  put(148, text("        {}", type));
  put(257, "ustar");
  int sum = 0;
  for (const uint8_t byte : block) sum += byte;
  put(148, text("{:06o}", sum) + '\0');
  return block;
}

std::string padded(const std::string& data) { return data + std::string(-data.size() % 512, '\0'); }

std::string member(const std::string& name, const std::string& data, char type = '0') {
  return header(name, text("{:011o}", data.size()), type) + padded(data);
}

class Tar : public StoredSet {
 protected:
  DatasetPointer open(const fs::path& path) {
    options.path = {folder.path() / path};
    return open_tar(options, context);
  }

  /// A set of one new shard.
  DatasetPointer open_members(const std::string& members) { return open_file(members + end_mark); }
  DatasetPointer open_file(const std::string& bytes) { return open(folder.write(text("{}/a.tar", ++files_), bytes)); }

  static std::string pair(const std::string& key, int index, const std::string& label) {
    return member(key + ".cls", label) + member(key + ".pgm", picture(index));
  }

  static std::string pictures(int first, int end) {
    std::string members;
    for (int index = first; index < end; ++index) members += pair(std::to_string(index), index, class_of(index));
    return members;
  }

  /// The pictures, as `shards`/part-0.tar to part-11.tar.
  void write_shards(const std::string& shards) const {
    for (int shard = 0; shard < samples / 2; ++shard) {
      folder.write(text("{}/part-{}.tar", shards, shard), pictures(2 * shard, 2 * shard + 2) + end_mark);
    }
  }

  bool was_indexed() { return std::exchange(logged, "").find("Indexing") != std::string::npos; }

  TarOptions options;

 private:
  int files_ = 0;
};

TEST_F(Tar, ReadsWhatWebdatasetWrites) {
  for (const char* pattern : {"faces-{0000..0001}.tar", "faces-*.tar", "faces-000[01].tar"}) {
    const DatasetPointer set = open(golden("webdataset") / pattern);
    EXPECT_TRUE(holds_the_pictures(*set)) << pattern;
    EXPECT_TRUE(set->has_numbered_classes());
  }
  options.label_field = "person.name";
  for (const char* name : {"ustar.tar", "pax.tar", "gnu.tar"}) {
    const DatasetPointer set = open(golden("webdataset") / name);
    EXPECT_EQ(class_names(*set), (Names{"Ana", "Zoë"})) << name;
    EXPECT_EQ(sample(*set, 0).label, 1);
    EXPECT_EQ(sample(*set, 1).input, decode(picture(1)).pixels);
    EXPECT_EQ(set->fingerprint(), open(golden("webdataset/pax.tar"))->fingerprint()) << name;
  }
}

TEST_F(Tar, FindsShardsByBracesWildcardsOrTheirFolder) {
  write_shards("{v}[1]/train");
  folder.write("{v}[1]/train/part-0.tar.gz", "\x1F\x8B");
  folder.write("{v}[1]/train/._part-0.tar", "litter");
  folder.write("{v}[1]/train/part-0_stats.json", "{}");
  folder.write("{v}[1]/notes.txt", "");
  const uint64_t whole = open_members(pictures(0, samples))->fingerprint();
  for (const char* pattern : {"train", "train/", "train/part-{0..11}.tar", "train/*.tar", "*/part-*.tar",
                              "t*/part-{0..11}.tar", "train/part-{?,1?}.tar"}) {
    const DatasetPointer set = open(fs::path("{v}[1]") / pattern);
    EXPECT_TRUE(holds_the_pictures(*set)) << pattern;
    EXPECT_EQ(set->fingerprint(), whole) << pattern;
  }
  const DatasetPointer backwards = open("{v}[1]/train/part-{11..0}.tar");
  EXPECT_EQ(backwards->label(0), 11);
  EXPECT_NE(backwards->fingerprint(), whole);
}

TEST_F(Tar, NamesWhatIsWrongWithAPattern) {
  write_shards("set");
  folder.write("packed/a.tar", pictures(0, 2) + end_mark);
  folder.write("packed/b.tgz", "\x1F\x8B\x08");
  const std::pair<std::string, std::string> cases[] = {
      {"set/part-{0..12}.tar", "part-12.tar': No such file"},
      {"set/part-{00..11}.tar", "part-00.tar': No such file"},
      {"set/other-*.tar", "no file matches"},
      {"set/part-{0...11}.tar", "but the braces hold '0...11'"},
      {"set/part-{0..11.tar", "not closed"},
      {"set/part-{0..99999999999}.tar", "names more than 1000000 shards"},
      {"set/{0..1999}-{0..1999}.tar", "names more than 1000000 shards"},
      {"set/part-{1,2,1}.tar", "part-1.tar' twice"},
      {"set/part-0.tar::set/part-1.tar", "cannot be joined by '::'"},
      {"images", "has no .tar files"},
      {"packed", "b.tgz: it is compressed by gzip"},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open(fault.first); }, fault.second));
  EXPECT_TRUE(throws<InputError>([&] { open_tar({{"s3://bucket/a-{0..9}.tar"}}, context); }, "is an address"));
}

TEST_F(Tar, ReadsThousandsOfShardsWithFewDescriptors) {
  for (int shard = 0; shard < 2000; ++shard) {
    folder.write(text("many/{:04}.tar", shard), (shard % 7 == 3 ? "" : pair("a", shard, "x")) + end_mark);
  }
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit few{256, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
  EXPECT_NO_THROW({
    const DatasetPointer set = open("many/{0000..1999}.tar");
    int index = 0;
    for (int shard = 0; shard < 2000; ++shard) {
      if (shard % 7 == 3) continue;
      EXPECT_EQ(sample(*set, index++).input, decode(picture(shard)).pixels);
    }
    EXPECT_EQ(set->size(), index);
  });
  ::setrlimit(RLIMIT_NOFILE, &usual);
}

TEST_F(Tar, GroupsMembersHoweverTheyWerePacked) {
  std::string apart = member("./", "", '5') + member("README.txt", "hello") + member("stats.json", "{}");
  std::string labels;
  std::string one_key;
  std::string dotted;
  for (int index = 0; index < samples; ++index) {
    apart += member(text("./{}.PGM", index), picture(index)) + member(text("./._{}.pgm", index), "litter");
    labels.insert(0, member(text("./{}.cls", index), text("\uFEFF {}\r\n", class_of(index))));
    one_key += pair("a", index, class_of(index));
    dotted += pair(text("v1.0/J.R.{}", index), index, class_of(index));
  }
  for (const std::string& members :
       {apart + labels, labels + apart, one_key, dotted, pictures(0, 5) + end_mark + pictures(5, samples),
        member("all", "17 comment=hello\n", 'g') + pictures(0, samples) + member("3.mask.png", "not the image")}) {
    EXPECT_TRUE(holds_the_pictures(*open_members(members)));
  }
}

TEST_F(Tar, TakesSizesFromPaxAndInBinary) {
  const std::string binary = std::string("\x80\0\0\0\0\0\0\0\0\0\0", 11) + static_cast<char>(picture(0).size());
  const DatasetPointer set = open_members(
      member("a.cls", "0") + header("a.pgm", binary) + padded(picture(0)) + member("b.cls", "1") +
      member("x", text("11 size={}\n", picture(1).size()), 'x') + header("b.pgm", "0") + padded(picture(1)));
  for (const int index : {0, 1}) EXPECT_EQ(sample(*set, index).input, decode(picture(index)).pixels);
}

TEST_F(Tar, ChoosesAmongSeveralImagesAndLabels) {
  const std::string members =
      pair("a", 0, "0") + member("a.png", picture(1)) + member("a.left.pgm", picture(2)) + member("a.id.txt", "seven");
  EXPECT_TRUE(
      throws<InputError>([&] { open_members(members); }, "'a.pgm' and 'a.png'. Choose by data.train.image_ext"));
  options.image_extension = "pgm";
  EXPECT_EQ(sample(*open_members(members), 0).input, decode(picture(0)).pixels);
  options = {.label_extension = ".id.txt", .image_extension = "left.pgm"};
  const DatasetPointer set = open_members(members);
  EXPECT_EQ(sample(*set, 0).input, decode(picture(2)).pixels);
  EXPECT_EQ(class_names(*set), Names{"seven"});
}

TEST_F(Tar, JoinsPartsThatHaveNamesOfTheirOwn) {
  for (const auto& [image, label] : {std::pair("input.pgm", "output.cls"), {"rgb.pgm", "cls"}, {"pgm", "id.cls"}}) {
    std::string members;
    for (int index = 0; index < samples; ++index) {
      members +=
          member(text("{}.{}", index, label), class_of(index)) + member(text("{}.{}", index, image), picture(index));
    }
    EXPECT_TRUE(holds_the_pictures(*open_members(members))) << image;
  }
  const std::pair<std::string, std::string> cases[] = {
      {member("a.0.jpg", "") + member("a.1.jpg", "") + member("a.cls", "1"), "the images 'a.0.jpg' and 'a.1.jpg'"},
      {member("a.jpg", "") + member("a.x.cls", "1") + member("a.y.cls", "1"), "the labels 'a.x.cls' and 'a.y.cls'"},
      {pair("a.1", 0, "0") + member("a.2.jpg", "") + member("a.3.cls", "1"), "sample 'a.2': it has no label"},
      {member("a.npy", "") + member("a.cls", "1"), "also has '.npy', which data.train.image_extension can choose"},
      {member("a.jpg", "") + member("a.id.txt", "1"), "also has '.id.txt', which data.train.label_extension can"},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open_members(fault.first); }, fault.second));
}

TEST_F(Tar, LeavesOutIgnoredLabels) {
  folder.write("a.tar", pair("x", 0, "junk") + pictures(0, samples) + pair("y", 0, "-1") + end_mark);
  EXPECT_EQ(open("a.tar")->size(), samples + 2);
  options.ignore_labels = {"-1", "junk"};
  EXPECT_TRUE(holds_the_pictures(*open("a.tar")));
}

TEST_F(Tar, HasOnlyTheClassesThatOccur) {
  const DatasetPointer set =
      open_members(pair("a", 0, "900") + pair("b", 1, "-1") + pair("c", 2, "20") + pair("d", 3, "20"));
  EXPECT_EQ(class_names(*set), (Names{"20", "900"}));
  EXPECT_FALSE(set->has_numbered_classes());
  EXPECT_EQ(set->label(0), 1);
  EXPECT_EQ(set->label(1), Dataset::no_label);
  open_members(pair("a", 0, "-1") + pair("b", 1, "-1"));
  EXPECT_TRUE(contains(logged, "none of the 2 samples has a label"));
}

TEST_F(Tar, TakesLabelsFromJsonAsPythonWritesIt) {
  options.label_field = "id";
  const auto open_json = [&](const std::string& json) {
    return open_members(member("a.json", json) + member("a.pgm", picture(0)));
  };
  const std::pair<std::string, Names> good[] = {
      {R"({"id": 7})", {"7"}},
      {R"({"id": 7.0})", {"7"}},
      {R"({"id": 18446744073709551615})", {"18446744073709551615"}},
      {R"({"id": "\u00e9 007"})", {"é 007"}},
      {R"({"a": NaN, "b": -Infinity, "id": "\" NaN"})", {"\" NaN"}},
      {R"({"id": null})", {}},
      {R"({"id": NaN})", {}},
  };
  for (const auto& [json, names] : good) EXPECT_EQ(class_names(*open_json(json)), names) << json;
  const std::pair<std::string, std::string> bad[] = {
      {R"({"label": 7, "url": ""})", "sample 'a': cannot read KEY.json: it has no field 'id' among 'label, url'"},
      {R"({"id": 0.5})", "its field 'id' is 0.5, but a label is a text or a whole number"},
      {R"({"id": 1e30})", "a text or a whole number"},
      {R"({"id": [1]})", "its field 'id' is an array"},
      {R"({"id": "a\u0000b"})", "one line of UTF-8"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "it has a JSON array where an object"},
      {"{'id': 7}", "it is not JSON"},
  };
  for (const auto& fault : bad) EXPECT_TRUE(throws<InputError>([&] { open_json(fault.first); }, fault.second));
}

TEST_F(Tar, NamesWhatIsWrongWithAShard) {
  const std::string sound = pictures(0, 2);
  std::string damaged = sound + end_mark;
  damaged[1030] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"", "a.tar: it is empty"},
      {std::string(600, 'x'), "a.tar: it is not a tar archive"},
      {"\x1F\x8B\x08", "a.tar: it is compressed by gzip"},
      {"BZh9", "compressed by bzip2"},
      {"\xFD\x37zXZ", "compressed by xz"},
      {"\x28\xB5\x2F\xFD", "compressed by zstd"},
      {"PK\x03\x04", "it is a ZIP archive"},
      {"version https://git-lfs.github.com/spec/v1", "it is a Git LFS pointer"},
      {end_mark, "has no samples"},
      {sound, "a.tar: it is cut short: its 4096 bytes end without an end mark"},
      {sound.substr(0, 1100), "it is cut short"},
      {sound.substr(0, 1540), "it is cut short: '0.pgm' is said to have 75 bytes, but 4 are left"},
      {sound + std::string(16 << 20, '\0'), "of zeros from byte 4096 on"},
      {damaged, "a.tar: the header at byte 1024 is damaged"},
      {header("a.jpg", "77777777777") + end_mark, "a.tar: it is cut short: 'a.jpg' is said to have 8589934591 bytes"},
      {header("a.jpg", std::string("\x80\0\0\0", 4) + std::string(8, '\xFF')), "to have 18446744073709551615 bytes"},
      {header("long", "77777777777", 'L') + end_mark, "a.tar: the extended header at byte 0 is longer than 1.00 MiB"},
      {member("x", "99 path=a\n", 'x') + sound + end_mark, "the pax header at byte 0 is damaged"},
      {member("x", "11 size=-1\n", 'x') + sound + end_mark, "the pax header at byte 0 is damaged"},
      {member("a.jpg", "", 'S') + end_mark, "'a.jpg' is a sparse file"},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open_file(fault.first); }, fault.second));
}

TEST_F(Tar, RefusesAnImageTooLargeToHoldWithoutReadingIt) {
  constexpr int64_t bytes = int64_t{5} << 30;
  const std::string start = member("a.cls", "0") + header("a.jpg", text("{:011o}", bytes));
  fs::resize_file(folder.write("huge.tar", start), start.size() + bytes + end_mark.size());
  EXPECT_TRUE(throws<InputError>([&] { open("huge.tar"); }, "huge.tar, sample 'a': 'a.jpg' is larger than 1.00 GiB"));
}

TEST_F(Tar, ASampleWithoutAnImageOrALabelIsRefusedOrLeftOut) {
  const std::pair<std::string, std::string> cases[] = {
      {member("x.cls", "1"), "a.tar, sample 'x': it has no image KEY.jpg"},
      {member("x.jpg", ""), "sample 'x': it has no label KEY.cls. With data.on_error=skip"},
      {member("x.jpg", "") + member("x.json", "{}"), "For a field of KEY.json, set data.train.label_field"},
      {pair("x", 0, "\n"), "cannot read KEY.cls: the label is empty"},
      {pair("x", 0, "1\n2\n"), "a label is one line of UTF-8, but this is '1?2'"},
      {member("x.cls", "1") + member("x.jpg", "", '2'), "'x.jpg' is a link"},
  };
  for (const auto& [members, message] : cases) {
    const fs::path shard = folder.write(text("{}/a.tar", members.size() + message.size()),
                                        pictures(0, 3) + members + pictures(3, samples) + end_mark);
    const auto open_shard = [&] { return open(shard); };
    context.data = grey_context(8, 8).data;
    EXPECT_TRUE(throws<InputError>(open_shard, message));
    context.data.on_error = OnError::skip;
    open_shard();
    logged.clear();
    EXPECT_TRUE(holds_the_pictures(*open_shard()));
    EXPECT_TRUE(contains(logged, "Leaving out samples that lack an image or a label: 1 in all"));
    context.data.max_skipped = 0;
    EXPECT_TRUE(throws<InputError>(open_shard, "data.max_skipped"));
    context.data.on_error = OnError::stop;
    EXPECT_TRUE(throws<InputError>(open_shard, message));
  }
}

TEST_F(Tar, NamesAnImageThatCannotBeRead) {
  const fs::path shard =
      folder.write("a.tar", pictures(0, 2) + member("x.cls", "1") + member("x.jpg", "<html>") + end_mark);
  const DatasetPointer set = open(shard);
  EXPECT_TRUE(
      throws<InputError>([&] { sample(*set, 2); }, "a.tar, 'x.jpg' at byte 5120: cannot read the image: it is a web"));
  fs::resize_file(shard, 3600);
  EXPECT_EQ(sample(*set, 0).input, decode(picture(0)).pixels);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 1); },
                                 "a.tar, the member at byte 3072: cannot read the image: the shard has changed"));
  fs::remove(shard);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 0); }, "No such file"));
}

TEST_F(Tar, IndexesOnceAndAgainWhenAShardChanges) {
  context.run_folder = folder.path() / "run";
  write_shards("set");
  const uint64_t fingerprint = open("set")->fingerprint();
  EXPECT_TRUE(was_indexed());
  fs::rename(folder.path() / "set", folder.path() / "moved");
  EXPECT_TRUE(holds_the_pictures(*open("moved")));
  EXPECT_EQ(open("moved")->fingerprint(), fingerprint);
  EXPECT_FALSE(was_indexed());

  // Neither the size nor the time of modification tells this change. The pause outlasts a tick of the files' clock.
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  const fs::path last = folder.path() / "moved/part-11.tar";
  const fs::file_time_type written = fs::last_write_time(last);
  fs::last_write_time(folder.write(last, pair("22", 22, "c00") + pair("23", 23, "c11") + end_mark), written);
  EXPECT_EQ(open("moved")->label(22), 0);
  EXPECT_NE(open("moved")->fingerprint(), fingerprint);
  folder.write("moved/part-12.tar", pictures(0, 1) + end_mark);
  EXPECT_EQ(open("moved")->size(), samples + 1);
  fs::remove(last);
  EXPECT_EQ(open("moved")->size(), samples - 1);
}

TEST_F(Tar, SeveralRanksResumeFromTheKeptIndex) {
  SKIP_WITHOUT_MPI();
  write_shards("set");
  const Words data{"data.train.type=tar", text("data.train.path={}/set/part-{{0..11}}.tar", folder.path()),
                   "data.eval=null", "data.batch_size=8"};
  const SmallRun unbroken;
  ASSERT_TRUE(succeeded(Job(2, train_command(unbroken, data + Words{"train.checkpoint_every=4"})).finish()));
  const std::string expected = unbroken.saved_tensors(9);
  const auto kept = files_below(folder.path() / "set/.tessera");
  fs::remove_all(unbroken.checkpoint(9));
  const Outcome resumed = Job(2, train_command(unbroken, data)).finish();
  ASSERT_TRUE(succeeded(resumed));
  EXPECT_TRUE(contains(resumed.log, "step 8"));
  EXPECT_FALSE(contains(resumed.log, "Indexing"));
  EXPECT_EQ(unbroken.saved_tensors(9), expected);
  EXPECT_EQ(files_below(folder.path() / "set/.tessera"), kept);
}

TEST_F(Tar, WarnsIfTheShellHasExpandedTheBraces) {
  write_shards("set");
  const auto path = [&](int shard) { return text("data.train.path={}/set/part-{}.tar", folder.path(), shard); };
  const Outcome outcome = SmallRun().train({"data.train.type=tar", path(0), path(1)});
  EXPECT_TRUE(contains(outcome.log, "data.train.path is set several times in a row, and only the last counts"));
}

}  // namespace
}  // namespace tessera::test
