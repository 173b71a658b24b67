#include "runtime/plans/bodies.h"

#include <algorithm>

#include "graph/node_error.h"

namespace serrate::runtime {

BodyCall::BodyCall(const Frame& outer, size_t node, backends::WorkspacePool& pool, backends::Workspace& workspace,
                   bool gives_results, const std::stop_token& stop)
    : outer_(outer),
      index_(node),
      node_(outer.plan().graph().nodes[node]),
      pool_(pool),
      lease_(workspace.queue() != nullptr ? pool.lease() : backends::WorkspacePool::Lease()),
      workspace_(lease_ ? *lease_ : workspace),
      // Nothing may be left in a workspace that goes back to the pool.
      gives_results_(gives_results || lease_),
      stop_(stop),
      results_(outer.count()) {
  for (std::vector<ops::Constant>& own : results_) own.resize(node_.outputs.size());
}

void BodyCall::run(std::span<const size_t> samples) try {
  if (control().loop_form()) return run_loop(*this, samples);
  std::vector<size_t> takers;
  for (const size_t side : {0, 1}) {
    takers.clear();
    for (const size_t sample : samples) {
      if ((*input(0).start(sample) != std::byte{0}) == (side == 0)) takers.push_back(sample);
    }
    if (!takers.empty()) run_branch(side, takers);
  }
} catch (const Error& error) {
  if (has_filled_device_) throw backends::DeviceFull(error.what());
  throw;
}

void BodyCall::run_branch(size_t side, std::span<const size_t> samples) {
  if (const std::string& error = control().bodies()[side].error; !error.empty()) throw Error(ErrorKind::value, error);
  const size_t first = control().first_input(side);
  const auto shape_of = [&](size_t index, size_t place) { return input(first + index).shape(samples[place]); };
  const bool claims = gives_results_ && !outer_.plan().varies(node_.outputs[0]);
  for (Team& team : form_teams(plans(side), samples.size(), shape_of)) {
    TeamFrames frames(*this, team, claims);
    for (size_t& member : team.members) member = samples[member];
    for (size_t index = 0; index < team.plan->graph().inputs.size(); ++index) {
      frames.load(index, input(first + index), team.members);
    }
    frames.run(team.plan->whole_schedule());
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      const Column column = frames.output(index);
      if (Bytes data = claims ? frames.claim(index) : nullptr) {
        results_[samples[0]][index] = {column.slot->dtype, Dims(column.shape(0)), std::move(data)};
        continue;
      }
      for (size_t place = 0; place < team.members.size(); ++place)
        set_result(team.members[place], index, column, place);
    }
  }
}

void BodyCall::set_result(size_t sample, size_t output, const Column& column, size_t place) {
  ops::Constant& result = results_[sample][output];
  result.dtype = column.slot->dtype;
  result.shape = Dims(column.shape(place));
  result.data = gives_results_ ? allocate(column.bytes(place)) : Bytes(column.slot->data, column.start(place));
  if (gives_results_) std::copy_n(column.start(place), column.bytes(place), result.data.get());
}

void BodyCall::pick(Slot& picked, const Column& column, std::span<const size_t> samples) const {
  // A download lies in memory of the queue, which a body takes for the host's own.
  runtime::pick(picked, column, samples, workspace_, lease_ != nullptr);
}

std::vector<Team> form_teams(const PlanSet& plans, size_t count,
                             FunctionRef<std::span<const int64_t>(size_t input, size_t sample)> shape_of) {
  std::vector<Team> teams;
  std::vector<Dims> shapes(plans.graph().inputs.size());
  std::vector<int64_t> symbols;
  for (size_t sample = 0; sample < count; ++sample) {
    for (size_t index = 0; index < shapes.size(); ++index) shapes[index] = Dims(shape_of(index, sample));
    const Plan& plan = plans.choose(shapes, symbols);
    const double size = count > 1 ? plan.sample_size(symbols) : 0;
    const auto last = std::find_if(teams.rbegin(), teams.rend(), [&](const Team& team) { return team.plan == &plan; });
    const bool has_room = last != teams.rend() && last->size + size / 2 <= plan.largest_chunk_size();
    Team& team = has_room ? *last : teams.emplace_back(Team{&plan});
    team.members.push_back(sample);
    team.symbols.insert(team.symbols.end(), symbols.begin(), symbols.end());
    team.size += size;
  }
  return teams;
}

TeamFrames::TeamFrames(BodyCall& call, const Team& team, bool gives_results)
    : call_(call), plan_(*team.plan), shared_(plan_, call.pool_, nullptr, &call.workspace_) {
  if (!gives_results) shared_.keep_results();
  shared_.begin();
  if (call.outer_.plan().varies(call.node_.outputs[0])) {
    own_.emplace(plan_, call.pool_, &shared_, &call.workspace_).begin_unnamed(team.members.size());
  }
  bind(team.symbols);
}

void TeamFrames::bind(std::span<const int64_t> symbols) {
  std::ranges::copy(symbols.first(plan_.symbol_count()), shared_.symbols(0).data());
  if (own_) std::ranges::copy(symbols, own_->symbols(0).data());
}

void TeamFrames::load(size_t index, const Column& column, std::span<const size_t> samples) {
  const graph::ValueId id = plan_.graph().inputs[index].value;
  if (plan_.graph()[id].uses == 0) return;
  runtime::pick(input(index), column, plan_.varies(id) ? samples : samples.first(1), call_.workspace_);
}

void TeamFrames::run(const Schedule& schedule) try {
  check_stop(call_.stop_);
  if (!schedule.once.empty()) shared_.run(schedule.once, call_.stop_);
  if (!schedule.varying.empty()) own_->run(schedule.varying, call_.stop_);
} catch (const graph::NodeError& error) {
  call_.has_filled_device_ = error.is_caused_by<backends::DeviceFull>();
  throw;
}

void TeamFrames::keep(std::span<const size_t> members) { own_->keep(members); }

}  // namespace serrate::runtime
