// Tells whether a loop takes all of its keys to one group. Only then must the ranks' keys agree
// there. Where each key has a group of its own, as in a halo exchange, one rank's "up" rightly
// meets another's "down".

#ifndef COLLECTIVES_PYTHON_NATIVE_KEY_GROUPS_H_
#define COLLECTIVES_PYTHON_NATIVE_KEY_GROUPS_H_

#include "collectives/python/native/objects.h"

namespace rankwatch::python {

// Notes that the loop over `keys` has taken `key` to the communicator, and returns whether the
// ranks' keys can be compared there.
bool NoteKey(PyObject* key, PyObject* keys, PyObject* communicator);

void ForgetKeyGroups();

}  // namespace rankwatch::python

#endif  // COLLECTIVES_PYTHON_NATIVE_KEY_GROUPS_H_
