"""Having Linux refuse this process all but reading and computing, by a seccomp filter."""

import errno
import os

# What is not listed fails as if the kernel lacked it: sockets, signals, removing, renaming, ...
_ALLOWED = """
    read readv pread64 write writev lseek dup2 dup3 pipe pipe2 fcntl getdents64 getcwd
    readlink readlinkat access faccessat faccessat2 stat lstat fstat newfstatat statx
    brk mmap mremap munmap mprotect madvise
    futex set_robust_list rseq sched_yield sched_getaffinity getpid gettid getuid geteuid
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times
    getrandom getrusage sysinfo uname
"""
_CLONE_THREAD = 0x10000
_CHANGING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)


def confine() -> None:
    """For good. Starting a program then kills the process with SIGSYS.

    Opening a file for writing opens nothing and yields descriptor 0, which cannot be closed. So
    code that saves files carries on, and its output goes wherever that descriptor leads.
    """
    import pyseccomp as seccomp

    def has_bits(argument: int, mask: int, bits: int) -> seccomp.Arg:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, bits)

    rules, returns_zero = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS)), seccomp.ERRNO(0)
    rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)
    for call in _ALLOWED.split():
        rules.add_rule(seccomp.ALLOW, call)
    for call, flags in (("open", 1), ("openat", 2)):
        rules.add_rule(seccomp.ALLOW, call, has_bits(flags, sum(_CHANGING), 0))
        for flag in _CHANGING:
            rules.add_rule(returns_zero, call, has_bits(flags, flag, flag))
    rules.add_rule(seccomp.ALLOW, "close", seccomp.Arg(0, seccomp.NE, 0))
    rules.add_rule(returns_zero, "close", seccomp.Arg(0, seccomp.EQ, 0))
    rules.add_rule(seccomp.ALLOW, "clone", has_bits(0, _CLONE_THREAD, _CLONE_THREAD))
    rules.add_rule(seccomp.KILL_PROCESS, "clone", has_bits(0, _CLONE_THREAD, 0))
    for call in ("fork", "vfork", "execve", "execveat"):
        rules.add_rule(seccomp.KILL_PROCESS, call)
    rules.load()
