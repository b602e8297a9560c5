// The rogue plugin's tricks that differ between systems.
#pragma once

#include <string>

void use_illegal_instruction();
void kill_parent();
// From now on, the parent can start no process.
void block_parent_spawning();
// A process that hangs, keeps every pipe open, and leaves its group if it can. Returns its id.
long start_orphan();
std::string program_name();
