package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// process is a process id. Its figures come from /proc, and are 0 on a system without one.
type process int

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

// field returns the number at an index among a file's words, counted from the end of the command's name.
func (p process) field(file string, index int) int64 {
	text, _ := os.ReadFile(p.path(file))
	words := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if index >= len(words) {
		return 0
	}
	n, _ := strconv.ParseInt(words[index], 10, 64)
	return n
}

func (p process) residentBytes() int64 { return p.field("statm", 1) * int64(os.Getpagesize()) }

func (p process) openFiles() int {
	files, _ := os.ReadDir(p.path("fd"))
	return len(files)
}

// cpu returns the user and system time of the threads that are alive, to the nanosecond.
func (p process) cpu() (total time.Duration) {
	threads, _ := os.ReadDir(p.path("task"))
	for _, thread := range threads {
		total += time.Duration(p.field("task/"+thread.Name()+"/schedstat", 0))
	}
	return total
}
