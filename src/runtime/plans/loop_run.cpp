// Taking samples through a loop together.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "runtime/plans/bodies.h"

namespace serrate::runtime {
namespace {

/// A team copies all that its members have appended to a carried value in each iteration, and a sample by itself does
/// not. So a team breaks up when that comes to this many bytes a member.
constexpr int64_t most_copied_bytes = 32 << 10;

/// What the iterations of one sample have given for a result that is stacked or joined.
struct Pile {
  Bytes data;
  int64_t size = 0;
  /// That of the whole.
  Dims shape;

  void add(std::span<const int64_t> piece, const std::byte* elements, int64_t bytes, bool joins) {
    if (!data) {
      shape.push_back(0);
      for (const int64_t length : piece.subspan(joins ? 1 : 0)) shape.push_back(length);
    }
    if (const std::span<const int64_t> first = std::span(shape).subspan(1);
        !joins && !std::ranges::equal(first, piece)) {
      fail(ErrorKind::value, "cannot stack the results of its iterations, of shapes {} and {}", shape_text(first),
           shape_text(piece));
    }
    shape[0] = checked_add(shape[0], joins ? piece[0] : 1);
    data = extended(data, size, checked_add(size, bytes));
    std::copy_n(elements, bytes, data.get() + std::exchange(size, size + bytes));
  }
};

/// Samples that are about to take the same iteration.
struct Stage {
  /// Their places in the outer frame.
  std::vector<size_t> samples;
  std::vector<Slot> carried;
  int64_t iteration = 0;
};

class LoopRun {
 public:
  explicit LoopRun(BodyCall& call)
      : call_(call),
        form_(*call.control().loop_form()),
        piled_(call.node().outputs.size() - form_.carried),
        piles_(call.outer().count() * piled_) {}

  void run(std::span<const size_t> samples) {
    Stage& first = waiting_.emplace_back();
    for (const size_t sample : samples) {
      if (most(sample) > 0 && is_true(call_.input(1), sample)) {
        first.samples.push_back(sample);
      } else {
        finish_at_once(sample);
      }
    }
    if (first.samples.empty()) return;
    // The samples that end first then lie last, so that nothing moves when they leave.
    std::ranges::stable_sort(first.samples, std::greater(), [&](size_t sample) { return most(sample); });
    first.carried.resize(form_.carried);
    for (size_t index = 0; index < form_.carried; ++index)
      call_.pick(first.carried[index], call_.input(2 + index), first.samples);
    while (!waiting_.empty()) {
      const Stage stage = std::move(waiting_.back());
      waiting_.pop_back();
      for (const Team& team : teams_of(stage)) iterate(team, part_of(stage, team.members));
    }
  }

 private:
  static bool is_true(const Column& column, size_t sample) { return *column.start(sample) != std::byte{0}; }
  int64_t most(size_t sample) const { return *reinterpret_cast<const int64_t*>(call_.input(0).start(sample)); }

  std::vector<Team> teams_of(const Stage& stage) const {
    return form_teams(call_.plans(0), stage.samples.size(), [&](size_t index, size_t place) {
      const bool is_carried = index >= 2 && index < 2 + form_.carried;
      return is_carried ? stage.carried[index - 2].shape(place) : call_.input(index).shape(stage.samples[place]);
    });
  }

  Stage part_of(const Stage& stage, std::span<const size_t> places) const {
    Stage part{{}, std::vector<Slot>(form_.carried), stage.iteration};
    for (const size_t place : places) part.samples.push_back(stage.samples[place]);
    for (size_t index = 0; index < form_.carried; ++index)
      call_.pick(part.carried[index], {&stage.carried[index], true}, places);
    return part;
  }

  /// Runs until all members have ended, or can no longer be one team.
  void iterate(const Team& team, Stage stage) {
    const Plan& plan = *team.plan;
    TeamFrames frames(call_, team);
    for (size_t index = 1; index < plan.graph().inputs.size(); ++index) {
      if (index == 1 || index >= 2 + form_.carried) frames.load(index, call_.input(index), stage.samples);
    }
    frames.input(0).reset(DType::int64, 0);
    frames.input(0).append({});
    for (const Schedule* schedule = &plan.whole_schedule();; schedule = &plan.repeated_schedule()) {
      run_iteration(frames, *schedule, stage);
      const bool keeps_shapes = advance(frames, stage);
      if (stage.samples.empty()) return;
      if (keeps_shapes) continue;
      if (copies_too_much(plan, stage)) {
        for (size_t place = 0; place < stage.samples.size(); ++place) waiting_.push_back(part_of(stage, {&place, 1}));
        return;
      }
      const std::vector<Team> teams = teams_of(stage);
      if (teams.size() > 1 || teams[0].plan != &plan) return waiting_.push_back(std::move(stage));
      frames.bind(teams[0].symbols);
    }
  }

  static void run_iteration(TeamFrames& frames, const Schedule& schedule, Stage& stage) {
    // The body may hand the number on, so each iteration has memory of its own for it.
    frames.input(0).data = allocate(sizeof(int64_t));
    std::memcpy(frames.input(0).data.get(), &stage.iteration, sizeof(int64_t));
    for (size_t index = 0; index < stage.carried.size(); ++index)
      std::swap(frames.input(2 + index), stage.carried[index]);
    try {
      frames.run(schedule);
    } catch (...) {
      graph::rethrow_at(fmt::format("iteration {}", stage.iteration));
    }
  }

  /// Takes in the results of an iteration, and makes the stage the next one. Returns whether the carried values of the
  /// samples that go on have kept their shapes.
  bool advance(TeamFrames& frames, Stage& stage) {
    ++stage.iteration;
    staying_.clear();
    for (size_t place = 0; place < stage.samples.size(); ++place) {
      const size_t sample = stage.samples[place];
      for (size_t index = 0; index < piled_; ++index) {
        const Column piece = frames.output(1 + form_.carried + index);
        piles_[sample * piled_ + index].add(piece.shape(place), piece.start(place), piece.bytes(place),
                                            index + form_.joined >= piled_);
      }
      if (stage.iteration < most(sample) && is_true(frames.output(0), place)) {
        stage.samples[staying_.size()] = sample;
        staying_.push_back(place);
      } else {
        finish(sample, frames, place);
      }
    }
    const bool some_have_left = staying_.size() < stage.samples.size();
    stage.samples.resize(staying_.size());
    if (staying_.empty()) return true;
    bool keeps_shapes = true;
    for (size_t index = 0; index < form_.carried; ++index) {
      const Column next = frames.output(1 + index);
      const Slot& last = frames.input(2 + index);
      const auto is_same = [&](size_t place) { return std::ranges::equal(next.shape(place), last.shape(place)); };
      keeps_shapes = keeps_shapes && std::ranges::all_of(staying_, is_same);
      call_.pick(stage.carried[index], next, staying_);
    }
    if (some_have_left) frames.keep(staying_);
    return keeps_shapes;
  }

  static bool copies_too_much(const Plan& plan, const Stage& stage) {
    for (size_t index = 0; index < stage.carried.size() && stage.samples.size() > 1; ++index) {
      const int producer = plan.graph()[plan.graph().outputs[1 + index].value].producer;
      const bool is_long = stage.carried[index].offsets.back() > most_copied_bytes * std::ssize(stage.samples);
      if (is_long && producer >= 0 && plan.facts(producer).appends) return true;
    }
    return false;
  }

  void finish(size_t sample, const TeamFrames& frames, size_t place) {
    for (size_t index = 0; index < form_.carried; ++index)
      call_.set_result(sample, index, frames.output(1 + index), place);
    for (size_t index = 0; index < piled_; ++index) {
      const Pile pile = std::move(piles_[sample * piled_ + index]);
      const size_t output = form_.carried + index;
      ops::Constant& result = call_.results()[sample][output];
      result = ops::Constant::empty(frames.output(1 + output).slot->dtype, pile.shape);
      std::copy_n(pile.data.get(), pile.size, result.data.get());
    }
  }

  /// For a sample that takes no iteration. Its piles have the shapes of their types, with 0 for what those leave open.
  void finish_at_once(size_t sample) {
    for (size_t index = 0; index < form_.carried; ++index)
      call_.set_result(sample, index, call_.input(2 + index), sample);
    for (size_t output = form_.carried; output < form_.carried + piled_; ++output) {
      const graph::Type& type = call_.outer().plan().graph()[call_.node().outputs[output]];
      Dims shape;
      for (const graph::Expr& length : type.shape) {
        shape.push_back(length.is_closed() ? std::max<int64_t>(length.evaluate(call_.outer().symbols(sample)), 0) : 0);
      }
      call_.results()[sample][output] = ops::Constant::empty(type.dtype, shape);
    }
  }

  BodyCall& call_;
  graph::LoopForm form_;
  /// How many results are stacked or joined, and a pile of each for each sample of the outer frame.
  size_t piled_;
  std::vector<Pile> piles_;
  std::vector<Stage> waiting_;
  /// The places in a team of the members that take another iteration.
  std::vector<size_t> staying_;
};

}  // namespace

void run_loop(BodyCall& call, std::span<const size_t> samples) { LoopRun(call).run(samples); }

}  // namespace serrate::runtime
