// Folding a later stage's answers into those so far. cpu/settling.py explains it, and gives the
// same bits.
#include "rows.cuh"

struct AnswerRows {
  Rows<u32> observables;
  Column<bool> converged;
  Column<int> iterations;
  Rows<u32> corrections, posteriors;
  Column<i64> weight;
  Column<float> confidence;
  Column<u8> stage;
  Rows<int> window_iterations;
};

INLINE void copy_answer(const AnswerRows& later, i64 row, const AnswerRows& answers, i64 shot) {
  copy_row(answers.observables[shot], later.observables[row], later.observables.width);
  copy_row(answers.corrections[shot], later.corrections[row], later.corrections.width);
  copy_row(answers.posteriors[shot], later.posteriors[row], later.posteriors.width);
  if (lane() == 0) {
    answers.converged[shot] = later.converged[row];
    answers.weight[shot] = later.weight[row];
  }
}

extern "C" __global__ void take_converged(i64 count, const AnswerRows later, const AnswerRows answers,
                                          const Column<const i64> own) {
  if (const i64 row = warp_row(); row < count && later.converged[row])
    copy_answer(later, row, answers, own[row]);
}

extern "C" __global__ void settle(i64 count, const AnswerRows later, const AnswerRows answers,
                                  i64 stage, float min_confidence, i64 is_search, i64 has_classes,
                                  const Column<bool> unsettled, const Column<bool> searched,
                                  const Column<const i64> own) {
  const i64 row = warp_row();
  if (row >= count) return;
  const i64 shot = own[row];
  if (!unsettled[shot]) return;
  const bool converged = later.converged[row], are_rivals = is_search && searched[shot] && converged;
  const i64 old_weight = answers.weight[shot], weight = later.weight[row];
  float confidence = later.confidence[row];
  bool differ = false;
  for (u32 word = lane(); are_rivals && has_classes && word < later.observables.width; word += WARP)
    differ |= later.observables[row][word] != answers.observables[shot][word];
  if (__any_sync(ALL, differ))
    confidence = min(confidence, float(llabs(weight - old_weight)) * WEIGHT_UNIT);
  __syncwarp();  // Every thread has read the old answer.

  const bool is_taken = weight != NO_SOLUTION || old_weight == NO_SOLUTION;
  if (is_taken && !(are_rivals && old_weight < weight)) copy_answer(later, row, answers, shot);
  if (lane() != 0) return;
  if (is_taken) answers.confidence[shot] = confidence, searched[shot] = converged && is_search;
  answers.iterations[shot] += later.iterations[row];
  answers.stage[shot] = stage;
  unsettled[shot] = !converged || min_confidence > 0 && confidence < min_confidence;
}
