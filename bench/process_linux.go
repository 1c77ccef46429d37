package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// cpu returns the user and system time that the process has used, to the nanosecond.
func (p process) cpu() time.Duration {
	var used unix.Timespec
	clock := int32(^p<<3 | 2)           // as clock_getcpuclockid(3) gives it
	_ = unix.ClockGettime(clock, &used) // it fails only if the process has ended
	return time.Duration(used.Nano())
}
