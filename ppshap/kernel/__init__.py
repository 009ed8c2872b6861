"""Running tapes on vector instructions, by machine code that LLVM makes for this processor."""
