package main

import (
	"fmt"
	"os"
)

// process is a process id. Its figures are 0 on any system but Linux.
type process int

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

func (p process) residentBytes() int64 {
	var size, resident int64
	text, _ := os.ReadFile(p.path("statm"))
	_, _ = fmt.Sscan(string(text), &size, &resident)
	return resident * int64(os.Getpagesize())
}

func (p process) openFiles() int {
	files, _ := os.ReadDir(p.path("fd"))
	return len(files)
}
