// Makes oneDNN's own calls fail. A program that links this comes before oneDNN in the loader's
// order.
#pragma once

// The nth call from now fails with this dnnl_status_t, counting from 1; 0 cancels that. Returns
// whether the fault that was set before has happened.
extern "C" __attribute__((visibility("default"))) bool fail_onednn_call(long nth, int status);
