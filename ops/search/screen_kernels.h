#pragma once

#include <tessera/core/kernel/pack.h>
#include <tessera/ops/search/kernels.h>

namespace tessera::kernel {

/// So many adjacent scores are a group.
constexpr int screen_group = 16;

/// Column `i` of those that a row's chosen groups hold.
TESSERA_HOST_DEVICE inline int64_t column_in_groups(const int64_t* groups, int64_t i) {
  return groups[i / screen_group] * screen_group + i % screen_group;
}

template <class T>
struct GroupMaxima {
  using Key = SortKey<T>;
  const T* scores;
  int64_t width;
  int64_t groups;
  bool packed;  ///< Whether each row starts with a whole pack.
  Key* maxima;  ///< [rows, groups]

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t first = index % groups * screen_group;
    const T* own = scores + index / groups * width + first;
    Key best = std::numeric_limits<Key>::lowest();
    if (packed && first + screen_group <= width) {
      const auto values = load<screen_group>(own);
      for (int i = 0; i < screen_group; ++i) best = Larger{}(best, sort_key(values[i]));
    } else {
      for (int i = 0; i < screen_group && first + i < width; ++i) best = Larger{}(best, sort_key(own[i]));
    }
    maxima[index] = best;
  }
};

struct ValuesOfKeys {
  const int32_t* keys;
  float* values;

  TESSERA_HOST_DEVICE void operator()(int64_t i) const { values[i] = std::bit_cast<float>(mirror_negative(keys[i])); }
};

/// The columns of a row's best k, rising, out of all its scores or out of its chosen groups.
template <class T>
struct SelectBest {
  using Key = SortKey<T>;
  static constexpr int64_t segments = 128;  ///< Each is counted, and then written out, by one member of the team.

  const T* scores;
  int64_t width;
  const int64_t* groups;  ///< [rows, count / screen_group], rising; optional.
  int64_t count;          ///< Of the candidates.
  int64_t k;
  Key* room;  ///< [rows, count + 2 * segments]
  int64_t* columns;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    constexpr Key lowest = std::numeric_limits<Key>::lowest();
    const auto column = [&](int64_t i) {
      return groups != nullptr ? column_in_groups(groups + row * (count / screen_group), i) : i;
    };
    Key* keys = room + row * (count + 2 * segments);
    team.each(count,
              [&](int64_t i) { keys[i] = column(i) < width ? sort_key(scores[row * width + column(i)]) : lowest; });
    team.sync();
    const Key level = level_of_best(team, keys, count, k, lowest);
    const int64_t ties = k - team.template sum<Key>(count, [&](int64_t i) { return keys[i] > level; });

    const int64_t length = (count + segments - 1) / segments | 1;  // odd, so that the members meet in few banks
    const int64_t used = (count + length - 1) / length;
    Key* tallies = keys + count;
    team.each(used, [&](int64_t segment) {
      Key above = 0;
      Key equal = 0;
      for (int64_t i = segment * length; i < Smaller{}(count, (segment + 1) * length); ++i)
        above += keys[i] > level, equal += keys[i] == level;
      tallies[2 * segment] = above;
      tallies[2 * segment + 1] = equal;
    });
    team.sync();
    team.each(used, [&](int64_t segment) {
      int64_t above = 0;
      int64_t equal = 0;
      for (int64_t earlier = 0; earlier < segment; ++earlier)
        above += tallies[2 * earlier], equal += tallies[2 * earlier + 1];
      int64_t* to = columns + row * k + above + Smaller{}(equal, ties);
      for (int64_t i = segment * length; i < Smaller{}(count, (segment + 1) * length); ++i) {
        if (keys[i] > level || (keys[i] == level && equal++ < ties)) *to++ = column(i);
      }
    });
  }
};

/// Each query's scores of the rows in its chosen groups, `Width` values at a time. Past the last row they are
/// -infinity.
template <class T, int Width>
struct ScoreGroups {
  const T* queries;
  const T* rows;
  int64_t row_count;
  int64_t width;
  const float* factors;  ///< Optional, like the next.
  const float* offsets;
  const int64_t* groups;
  int64_t chosen_rows;  ///< Of each query.
  float* scores;        ///< [queries, chosen_rows], like the next.
  int64_t* columns;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    const int64_t row = column_in_groups(groups, index);
    const T* query = queries + index / chosen_rows * width;
    float score = -infinity<float>;
    if (row < row_count) {
      score = team.template sum<float>(width / Width, [&](int64_t pack) {
        const auto left = load<Width>(query + pack * Width);
        const auto right = load<Width>(rows + row * width + pack * Width);
        float sum = 0;
        for (int i = 0; i < Width; ++i) sum += float(left[i]) * float(right[i]);
        return sum;
      });
      score = score * (factors != nullptr ? factors[row] : 1) + (offsets != nullptr ? offsets[row] : 0);
    }
    if (!team.leads()) return;
    scores[index] = score;
    columns[index] = row;
  }
};

/// Rounds rows to bfloat16, padded with zeros, and notes each one's length and that of its rounding error.
struct RoundRows {
  const float* rows;
  int64_t width;
  int64_t padded_width;
  bfloat16* rounded;
  float* lengths;
  float* errors;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const float* own = rows + row * width;
    const auto length_of = [&](const auto& value) {
      return std::sqrt(team.template sum<float>(width, [&](int64_t i) { return value(own[i]) * value(own[i]); }));
    };
    const float length = length_of([](float x) { return x; });
    const float error = length_of([](float x) { return x - float(bfloat16(x)); });
    team.each(padded_width, [&](int64_t i) { rounded[row * padded_width + i] = bfloat16(i < width ? own[i] : 0); });
    if (!team.leads()) return;
    lengths[row] = length;
    errors[row] = error;
  }
};

}  // namespace tessera::kernel
