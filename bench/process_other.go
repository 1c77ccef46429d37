//go:build !linux

package main

import "time"

func (process) cpu() time.Duration { return 0 }
