package main

// With --keep-partitions, a topic that has too few would get a part of the input and refuse the rest.
// Where the input is in files, they are read through first, so that such a topic gets nothing.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/protocol"
)

func (p *produceRun) checkPartitions(a *admin.Admin) error {
	highest, where := int32(0), inputLine{}
	for file := range p.files {
		err := p.lookAhead(file, func(at inputLine, partition int32) {
			if partition > highest {
				highest, where = partition, at
			}
		})
		if err != nil {
			return err
		}
	}
	if highest == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.cmd.Context(), defaultTimeout)
	defer cancel()
	topic := p.lineFormat.template.Topic
	partitions, err := a.Partitions(ctx, topic)
	count := len(partitions)
	has, fix := "has", "grow"
	if errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
		count = defaultPartitions(ctx, a)
		has, fix = "does not exist, and would be created with", "create"
	} else if err != nil {
		return err
	}
	if int(highest) < count {
		return nil
	}
	return fmt.Errorf("nothing was sent: %s is for partition %d, and topic %q %s %s; run 'ottla topics %s %s --partitions %d', or leave out --keep-partitions",
		p.describe(where), highest, topic, has, counted(count, "partition"), fix, topic, int64(highest)+1)
}

// defaultPartitions returns how many a topic gets on first use, or any number if the cluster does not say.
func defaultPartitions(ctx context.Context, a *admin.Admin) int {
	cluster, err := a.DescribeCluster(ctx)
	if err != nil {
		return math.MaxInt
	}
	node := admin.NodeScope(cluster.Nodes[0].ID)
	settings, _ := a.DescribeConfigs(ctx, node) // A producer need not have the permission.
	for _, setting := range settings[node] {
		if count, err := strconv.Atoi(setting.Value); err == nil && setting.Name == "num.partitions" {
			return count
		}
	}
	return math.MaxInt
}

// lookAhead visits the partition of each good line of a file. It leaves a pipe alone, which can be read only once.
func (p *produceRun) lookAhead(file int, visit func(inputLine, int32)) error {
	input, _ := p.cmd.InOrStdin().(*os.File)
	if name := p.files[file]; name != stdinName {
		// Even to open a named pipe would disturb its writer.
		info, err := os.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		input, err = os.Open(name)
		if err != nil {
			return err
		}
		defer input.Close()
	}
	if !output.IsRegularFile(input) {
		return nil
	}
	start, err := input.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	next := p.lineFormat.split(input)
	for at := (inputLine{file, 1}); p.cmd.Context().Err() == nil; at.line++ {
		line, err := next()
		switch {
		case err == io.EOF:
			_, err = input.Seek(start, io.SeekStart)
			return err
		case err == nil:
			if _, partition, err := p.lineFormat.typed().ParseJSONRecord(line); err == nil && partition != nil {
				visit(at, *partition)
			}
		case !errors.As(err, new(format.LineTooLongError)):
			return fmt.Errorf("reading %s: %w", p.describe(at), err)
		}
	}
	return errInterrupted
}
