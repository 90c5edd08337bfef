// Every collective is non-blocking, so that it can time out, and moves a bounded piece, since MPI counts in 32 bits.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <thread>

#include <mpi.h>

#include <tessera/core/copy.h>
#include <tessera/distributed/transport.h>

namespace tessera {
namespace {

constexpr int64_t piece_elements = int64_t{1} << 26;

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  fail("MPI: {}", std::string_view(message.data(), length));
}

bool mpi_says(int (*query)(int*)) {
  int answer = 0;
  query(&answer);
  return answer != 0;
}

MPI_Datatype native(DType dtype) {
  if (dtype == DType::float32) return MPI_FLOAT;
  if (dtype == DType::float64) return MPI_DOUBLE;
  if (dtype == DType::int32) return MPI_INT32_T;
  if (dtype == DType::int64) return MPI_INT64_T;
  return dtype == DType::bfloat16 ? MPI_UINT16_T : MPI_UINT8_T;
}

MPI_Op native(ReduceOp op) {
  return op == ReduceOp::sum ? MPI_SUM : op == ReduceOp::prod ? MPI_PROD : op == ReduceOp::max ? MPI_MAX : MPI_MIN;
}

/// MPI ends the process for a call after it has shut down. And a program that started MPI itself, or an MPI built
/// without threads, may allow less than `mpi_world` asks for.
void require_usable() {
  require(!mpi_says(MPI_Finalized), "MPI has already been shut down");
  int level = MPI_THREAD_SINGLE;
  check(MPI_Query_thread(&level));
  require(level >= MPI_THREAD_SERIALIZED || mpi_says(MPI_Is_thread_main),
          "MPI was started for its main thread alone. Use groups there, or start it with MPI_THREAD_SERIALIZED.");
}

/// MPI cannot cancel a collective, and may yet write to its tensors.
void abandon(const Collective& call) {
  static auto& abandoned = *new std::vector<Collective>;
  abandoned.push_back(call);
}

class MpiTransport final : public HostTransport {
 public:
  explicit MpiTransport(MPI_Comm owned) : comm_(owned) {
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(comm_, &rank_));
    check(MPI_Comm_size(comm_, &size_));
  }

  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;

  ~MpiTransport() override {
    if (requests_.empty() && !mpi_says(MPI_Finalized)) MPI_Comm_free(&comm_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  bool run(const Collective& call, double seconds) override {
    const bool reduces = call.kind == Collective::Kind::all_reduce || call.kind == Collective::Kind::reduce_scatter;
    if (reduces && call.input.dtype() == DType::bfloat16) {  // which MPI cannot add
      const Collective wider{call.kind, call.input.to(DType::float32), empty(call.output.shape()), call.op};
      if (!run(wider, seconds)) return false;
      store({call.output}, wider.output);
      return true;
    }
    require_usable();
    require(requests_.empty(), "MPI: an earlier collective of this group failed, so it can run no more");
    try {
      start(call);
      if (finish(seconds)) return true;
    } catch (const Error&) {
      abandon(call);
      throw;
    }
    abandon(call);
    return false;
  }

  std::unique_ptr<HostTransport> split(int color, int key) override {
    require_usable();
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(comm_, color, key, &part));
    return std::make_unique<MpiTransport>(part);
  }

  std::unique_ptr<HostTransport> split_by_host() override {
    require_usable();
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &part));
    return std::make_unique<MpiTransport>(part);
  }

 private:
  void start(const Collective& call) {
    const int64_t count = call.count();
    const MPI_Datatype type = native(call.input.dtype());
    const auto at = [&](const Tensor& of, int64_t index) {
      return static_cast<char*>(of.raw()) + index * size_of(of.dtype());
    };
    for (int64_t first = 0; first < count; first += piece_elements) {
      const int length = static_cast<int>(std::min(piece_elements, count - first));
      const void* in = at(call.input, first);
      void* out = at(call.output, first);
      const auto broadcast = [&](void* buffer, int root) {
        if (root == rank_) std::memcpy(buffer, in, length * size_of(call.input.dtype()));
        check(MPI_Ibcast(buffer, length, type, root, comm_, &requests_.emplace_back()));
      };
      switch (call.kind) {
        case Collective::Kind::all_reduce:
          check(MPI_Iallreduce(in == out ? MPI_IN_PLACE : in, out, length, type, native(call.op), comm_,
                               &requests_.emplace_back()));
          break;
        case Collective::Kind::broadcast:
          broadcast(out, call.root);
          break;
        case Collective::Kind::all_gather:
          if (length == count && count * size_ <= INT_MAX) {
            check(MPI_Iallgather(in, length, type, out, length, type, comm_, &requests_.emplace_back()));
          } else {
            for (int root = 0; root < size_; ++root) broadcast(at(call.output, root * count + first), root);
          }
          break;
        case Collective::Kind::reduce_scatter:
          for (int root = 0; root < size_; ++root) {
            check(MPI_Ireduce(at(call.input, root * count + first), out, length, type, MPI_SUM, root, comm_,
                              &requests_.emplace_back()));
          }
          break;
      }
    }
  }

  bool finish(double seconds) {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0;;) {
      check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE));
      if (done != 0) break;
      const double waited = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      if (waited > seconds) return false;
      // Polling is what moves the data. But a long wait is for a rank that may need this core.
      waited < 0.1 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    requests_.clear();
    return true;
  }

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<MPI_Request> requests_;  // between calls, those of one that failed or timed out
};

std::atomic<bool> ends_together = false;

void finalize_after_clean_end(int status, void* /*unused*/) {
  if ((status == 0 || ends_together) && !mpi_says(MPI_Finalized)) MPI_Finalize();
}

}  // namespace

void finalize_mpi_at_any_exit() { ends_together = true; }

std::unique_ptr<HostTransport> mpi_world(bool launched) {
  if (!mpi_says(MPI_Initialized)) {  // which stays true after it has shut down
    if (!launched) return nullptr;
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    on_exit(finalize_after_clean_end, nullptr);
  }
  require_usable();
  MPI_Comm own = MPI_COMM_NULL;  // so that our messages never meet the program's
  check(MPI_Comm_dup(MPI_COMM_WORLD, &own));
  return std::make_unique<MpiTransport>(own);
}

}  // namespace tessera
