/* Tells rankwatch what a program's NCCL calls mean. Link with -lrankwatch.
 *
 * Every function is thread-safe, copies its arguments, cannot fail, and does nothing outside
 * `rankwatch run`. Labels, steps and notes belong to the calling thread. */

#ifndef RANKWATCH_RANKWATCH_H_
#define RANKWATCH_RANKWATCH_H_

#include <stddef.h>

#define RANKWATCH_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The next three functions label this thread's next NCCL call. Inside a group they label the next
 * call of each rank that the thread drives. */

/* Names what the call reduces. Ranks that give one call different keys are in error. */
RANKWATCH_API void rankwatch_key(const char* key);

/* With a key: the list that is being looped over, from which the report tells what is missing.
 * Without one: the values that are packed into the call's buffer, which must agree. */
RANKWATCH_API void rankwatch_keys(const char* const* keys, size_t count);

/* The line to report, for a helper that calls NCCL on its caller's behalf. `function` may be NULL.
 */
RANKWATCH_API void rankwatch_site(const char* file, int line, const char* function);

/* Starts a training step; the first is step 0. Waits for the check, as the next function does,
 * unless the thread uses rankwatch_before_update_on. */
RANKWATCH_API void rankwatch_step(void);

/* Call before changing the weights. Waits until the collectives made so far are known to match on
 * every rank. If they do not match, the job is stopped here. */
RANKWATCH_API void rankwatch_before_update(void);

/* The same for an update that is queued on `stream`, a cudaStream_t: the stream waits for the
 * check, and the thread goes on. */
RANKWATCH_API void rankwatch_before_update_on(void* stream);

/* Says something about this step, such as "0 ground-truth boxes". A report quotes the notes that
 * set a culprit apart from its peers. Only the first 1,024 bytes are kept. */
RANKWATCH_API void rankwatch_note(const char* text);

/* Call with 1 before this thread fetches a batch, and with 0 after. The report then shows that time
 * as data loading, and not as compute. */
RANKWATCH_API void rankwatch_loading(int loading);

/* Shows a value that is about to be copied to the GPU and summed or averaged over the ranks. The
 * first rank with NaN or infinity gets a warning. */
RANKWATCH_API void rankwatch_value(const char* key, double value);

/* Whether the program runs under `rankwatch run --repair`, and so should add zeros for the keys
 * that a rank lacks. The C++ API's Communicator::Mean does. */
RANKWATCH_API int rankwatch_repairs(void);

/* Says that this rank has added zeros for these keys, at the line last given to rankwatch_site. The
 * report then has a REPAIRED warning. */
RANKWATCH_API void rankwatch_repaired(const char* const* keys, size_t count);

#ifdef __cplusplus
}
#endif

#endif /* RANKWATCH_RANKWATCH_H_ */
