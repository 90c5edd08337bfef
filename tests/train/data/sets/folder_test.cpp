#include "train/data/stored_sets.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class Folder : public LoggedTest {
 protected:
  /// An image of one pixel.
  void add(const std::string& name, char pixel = 0) { folder.write(name, "P5 1 1 255\n"s + pixel); }
  fs::path at(const std::string& name) const { return folder.path() / name; }
  DatasetPointer open(const std::string& name) { return open_folder({configured(at(name))}, grey_context(1, 1)); }
};

TEST_F(Folder, NamesNestedClassesByPathInByteOrder) {
  add("set/é/1.png", 6);
  add("set/a/x/2.pgm", 5);
  add("set/a/x/10.pgm", 4);
  add("set/a-b/no extension", 3);
  add("set/a/1.JPG", 2);
  add("set/Z/1.pgm", 1);
  const DatasetPointer set = open("set/");
  EXPECT_EQ(class_names(*set), (Names{"Z", "a", "a-b", "a/x", "é"}));
  const int64_t labels[] = {0, 1, 2, 3, 3, 4};
  ASSERT_EQ(set->size(), 6);
  for (int64_t index = 0; index < 6; ++index) {
    EXPECT_EQ(sample(*set, index).input[0], index + 1);
    EXPECT_EQ(sample(*set, index).label, labels[index]);
  }
  EXPECT_EQ(logged, "");
}

TEST_F(Folder, OrdersNumeralsByValueAndPassesOverLitter) {
  for (const char* name : {"10/1.pgm", "9/1.pgm", "9/@eaDir/1.pgm", "9/._1.pgm", "9/Thumbs.db"}) add("set/"s + name);
  const DatasetPointer set = open("set");
  EXPECT_EQ(class_names(*set), (Names{"9", "10"}));
  EXPECT_EQ(set->size(), 2);
  EXPECT_EQ(logged, "");
}

TEST_F(Folder, SkipsHiddenFilesSilentlyAndOthersWithAWarning) {
  for (const char* name : {"set/a/1.pgm", "set/a/._1.pgm", "set/.cache/1.pgm", "set/outside.pgm"}) add(name);
  folder.write("set/a/Thumbs.db", "thumbnails");
  folder.write("set/notes/empty", "");
  const DatasetPointer set = open("set");
  EXPECT_EQ(set->size(), 1);
  EXPECT_EQ(class_names(*set), Names{"a"});
  EXPECT_NE(logged.find("2 in all"), std::string::npos) << logged;
}

TEST_F(Folder, FollowsLinksWithoutLooping) {
  add("set/a/1.pgm");
  add("elsewhere/1.pgm");
  fs::create_directory_symlink("../elsewhere", at("set/b"));
  fs::create_symlink("1.pgm", at("set/a/2.pgm"));
  fs::create_directory_symlink(".", at("set/a/self"));
  fs::create_directory_symlink("../..", at("set/a/above"));
  fs::create_directory_symlink("../set", at("elsewhere/back"));
  fs::create_symlink("knot", at("set/a/knot"));
  const DatasetPointer set = open("set");
  EXPECT_EQ(class_names(*set), (Names{"a", "b"}));
  EXPECT_EQ(set->size(), 3);
}

TEST_F(Folder, FingerprintSurvivesAMoveButNotAChange) {
  add("set/a/1.pgm");
  const uint64_t original = open("set")->fingerprint();
  fs::rename(at("set"), at("moved"));
  EXPECT_EQ(open("moved")->fingerprint(), original);
  fs::rename(at("moved/a/1.pgm"), at("moved/a/2.pgm"));
  EXPECT_NE(open("moved")->fingerprint(), original);
}

TEST_F(Folder, NamesThePlaceAndTheFault) {
  add("flat/1.pgm");
  folder.write("set/a/1.jpg", "<html>");
  fs::create_symlink("gone.jpg", at("set/a/2.jpg"));
  EXPECT_TRUE(throws<InputError>([&] { open("absent"); }, "run.yaml:3: data.train.path: cannot read the folder '" +
                                                              at("absent").string() + "': No such file"));
  EXPECT_TRUE(throws<InputError>([&] { open("flat/1.pgm"); }, "1.pgm' is a file, not a folder. Set the type"));
  EXPECT_TRUE(throws<InputError>([&] { open("flat"); }, "flat' has no class folders"));
  for (const char* name : {"packed/a.idx", "packed/a.rec", "packed/property"}) folder.write(name, "");
  EXPECT_TRUE(throws<InputError>([&] { open("packed"); }, "a.rec'. Set the type beside this path to recordio."));
  EXPECT_TRUE(throws<InputError>([&] { sample(*open("set"), 0); }, "set/a/1.jpg: cannot read the image: it is a web"));
  EXPECT_TRUE(throws<InputError>([&] { sample(*open("set"), 1); }, "set/a/2.jpg: cannot read the image: No such"));
}

TEST_F(Folder, EvaluationTakesTheTrainingLabelsByName) {
  for (const char* name : {"train/a", "train/c", "train/d", "open/b", "open/d", "closed/d"}) add(name + "/1.pgm"s);
  const DatasetPointer with_unseen = with_classes_of(open("train"), open("open"));
  EXPECT_EQ(class_names(*with_unseen), (Names{"a", "c", "d", "b"}));
  EXPECT_EQ(sample(*with_unseen, 0).label, 3);
  EXPECT_EQ(sample(*with_unseen, 1).label, 2);
  const DatasetPointer subset = with_classes_of(open("train"), open("closed"));
  EXPECT_EQ(subset->classes(), 3);
  EXPECT_EQ(sample(*subset, 0).label, 2);
}

TEST_F(Folder, FindsClassesAtAFixedDepth) {
  for (const char* name : {"set/10/images", "set/9/images", "flat/9", "clips/a/1", "clips/a/2", "clips/b/1"})
    add(name + "/1.pgm"s);
  const DatasetPointer whole = open("set");
  EXPECT_EQ(class_names(*whole), (Names{"10/images", "9/images"}));
  EXPECT_NE(logged.find("ends in '/images'. To name them as '10', set data.train.class_depth=1."), std::string::npos)
      << logged;
  EXPECT_EQ(with_classes_of(whole, open("flat"))->label(0), 1);

  logged.clear();
  const auto open_shallow = [&](const std::string& name) {
    return open_folder({.path = {at(name)}, .class_depth = 1}, grey_context(1, 1));
  };
  EXPECT_EQ(class_names(*open_shallow("set")), (Names{"9", "10"}));
  const DatasetPointer clips = open_shallow("clips");
  EXPECT_EQ(class_names(*clips), (Names{"a", "b"}));
  EXPECT_EQ((std::vector{clips->label(0), clips->label(1), clips->label(2)}), (std::vector<int64_t>{0, 0, 1}));
  EXPECT_EQ(logged, "");
}

TEST_F(Folder, LeavesOutIgnoredClasses) {
  for (const int name : {-1, 2, 3, 10}) add(text("set/{}/1.pgm", name), static_cast<char>(name));
  EXPECT_EQ(open("set")->size(), 4);
  EXPECT_NE(logged.find("set data.train.ignore_labels=-1"), std::string::npos) << logged;
  const DatasetPointer set = open_folder({.path = {at("set")}, .ignore_labels = {"-1"}}, grey_context(1, 1));
  EXPECT_EQ(class_names(*set), (Names{"2", "3", "10"}));
  ASSERT_EQ(set->size(), 3);
  EXPECT_EQ(sample(*set, 2).input[0], 10);
}

TEST_F(Folder, TakesTheFurtherFormatsUnlessToldNotTo) {
  add("set/a/1.pgm");
  const uint64_t without = open("set")->fingerprint();
  for (const char* name : {"set/a/2.GIF", "set/a/3.tif", "set/b/4.avif"}) folder.write(name, "");
  folder.write("set/a/no extension", "GIF89a");
  folder.write("set/a/raw.NEF", "II*\0"s);
  EXPECT_EQ(open("set")->size(), 5);
  DatasetContext context = grey_context(1, 1);
  context.data.all_formats = false;
  EXPECT_EQ(open_folder({{at("set")}}, context)->fingerprint(), without);
  EXPECT_NE(logged.find("Skipping 4 GIF, TIFF or AVIF files"), std::string::npos) << logged;
}

}  // namespace
}  // namespace tessera::test
