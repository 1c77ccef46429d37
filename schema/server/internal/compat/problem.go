package compat

import "fmt"

const (
	maxProblems  = 10
	maxPathBytes = 400
	// Two schemas with recursive types can have as many pairs of types as the product of their sizes.
	maxSteps = 1_000_000
	maxDepth = 2000
)

// problem is one reason why a reader cannot read a writer.
type problem struct{ path, text string }

type problems []problem

func problemf(format string, args ...any) problems {
	return problems{{text: fmt.Sprintf(format, args...)}}
}

// add takes the problems of a part, which step leads to, such as ".name" or "[]".
func (ps *problems) add(step string, found problems) {
	for _, p := range found[:min(len(found), maxProblems-len(*ps))] {
		if len(p.path) < maxPathBytes {
			p.path = fmt.Sprintf("%.100s%s", step, p.path)
		}
		*ps = append(*ps, p)
	}
}

// budget bounds the work of one check. Once it is exhausted, the check's findings mean nothing.
type budget struct {
	steps, depth int
	exhausted    bool
}

// memo remembers the outcome for each pair of types.
type memo[Type comparable] struct {
	*budget
	outcomes map[[2]Type]problems
}

func newMemo[Type comparable](work *budget) memo[Type] {
	return memo[Type]{work, map[[2]Type]problems{}}
}

// once calls compare, which takes about so many steps, unless the pair has been met.
// A pair that is met again inside itself has no problems there, which ends a recursion.
func (m memo[Type]) once(reader, writer Type, steps int, compare func() problems) problems {
	pair := [2]Type{reader, writer}
	if found, met := m.outcomes[pair]; met {
		return found
	}
	m.steps += 1 + steps
	m.exhausted = m.exhausted || m.steps > maxSteps || m.depth >= maxDepth
	if m.exhausted {
		return nil
	}
	m.outcomes[pair] = nil
	m.depth++
	found := compare()
	m.depth--
	m.outcomes[pair] = found
	return found
}
