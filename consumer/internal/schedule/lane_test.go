package schedule

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults that the command line can override.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.steps", "100")
	os.Exit(m.Run())
}

type state int

const (
	waiting state = iota
	running
	held
	abandoned
	done
)

const noKey = 0

// model is the obvious way to say what a Lane may do: a list of every record's state.
type model struct {
	lane    Lane[int]
	keys    []int
	states  []state
	solo    []bool
	running []Job[int]
	held    []Job[int]
	barrier int
	started int // how many records lie at or below the highest that has started
}

func (m *model) add(key int) {
	m.lane.Add(len(m.keys), uint64(key), key != noKey)
	m.keys, m.states, m.solo = append(m.keys, key), append(m.states, waiting), append(m.solo, false)
}

// mayStart reports whether record i waits, with every earlier one of its key done or in the same job.
func (m *model) mayStart(i int, job []int) bool {
	for j := range i {
		if m.keys[i] != noKey && m.keys[j] == m.keys[i] && m.states[j] != done && !slices.Contains(job, j) {
			return false
		}
	}
	return m.states[i] == waiting && (m.barrier < 0 || i < m.barrier)
}

// wantJob is the oldest records that may start together.
func (m *model) wantJob(size int) (job []int) {
	for i := range m.keys {
		if !m.mayStart(i, job) {
			continue
		}
		if m.solo[i] && len(job) > 0 {
			break
		}
		if job = append(job, i); len(job) == size || m.solo[i] {
			break
		}
	}
	return job
}

func (m *model) start(t *rapid.T, size int) bool {
	want := m.wantJob(size)
	if next, _ := m.lane.Next(size); (next == nil) != (want == nil) {
		t.Fatalf("Next gives %v when %v may start", next, want)
	} else if next == nil {
		return false
	}
	job := m.lane.Start(size)
	var got []int
	for _, task := range job.Tasks {
		got = append(got, task.Item)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("started %v, want %v", got, want)
	}
	m.set(job, running)
	m.started = max(m.started, slices.Max(got)+1)
	m.running = append(m.running, job)
	return true
}

func (m *model) set(job Job[int], to state) {
	for _, task := range job.Tasks {
		if task.Item >= 0 { // else it was trimmed
			m.states[task.Item] = to
		}
	}
}

func pick(t *rapid.T, jobs *[]Job[int]) Job[int] {
	if len(*jobs) == 0 {
		t.Skip("no such job")
	}
	i := rapid.IntRange(0, len(*jobs)-1).Draw(t, "job")
	job := (*jobs)[i]
	*jobs = slices.Delete(*jobs, i, i+1)
	return job
}

func (m *model) finish(t *rapid.T) {
	job := pick(t, &m.running)
	m.lane.Finish(job)
	m.set(job, done)
}

func (m *model) wake(t *rapid.T) {
	job := pick(t, &m.held)
	m.lane.Wake(job)
	m.set(job, waiting)
}

// keyHeld reports whether record i, or an earlier one of its key, is backing off.
func (m *model) keyHeld(i int) bool {
	for j := range i + 1 {
		if m.states[j] == held && (j == i || m.keys[i] != noKey && m.keys[j] == m.keys[i]) {
			return true
		}
	}
	return false
}

func (m *model) trim(t *rapid.T) {
	keep := len(m.states)
	for keep > 0 && (keep > m.started || m.keyHeld(keep-1)) {
		keep--
	}
	m.started = min(m.started, keep)
	for i := len(m.states) - 1; i >= keep; i-- {
		task := m.lane.Trim()
		if task == nil || task.Item != i {
			t.Fatalf("trimmed %v, want record %d", task, i)
		}
		task.Item = -1
	}
	if task := m.lane.Trim(); task != nil {
		t.Fatalf("trimmed record %d, which would repeat finished work", task.Item)
	}
	m.keys, m.states, m.solo = m.keys[:keep], m.states[:keep], m.solo[:keep]
}

// check compares the tracker with the model: the commit point is the first record that is not done.
func (m *model) check(t *rapid.T) {
	first, unfinished := slices.IndexFunc(m.states, func(s state) bool { return s != done }), 0
	for _, s := range m.states {
		if s != done {
			unfinished++
		}
	}
	got, span := -1, 0
	if oldest := m.lane.Oldest(); oldest != nil {
		got, span = oldest.Item, len(m.states)-first
	}
	if got != first || m.lane.Len() != unfinished || m.lane.Span() != span {
		t.Fatalf("oldest %d, Len %d and Span %d for the states %v", got, m.lane.Len(), m.lane.Span(), m.states)
	}
}

func (m *model) actions(size int) map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"": m.check,
		"add": func(t *rapid.T) {
			for _, key := range rapid.SliceOfN(rapid.IntRange(noKey, 4), 1, 4).Draw(t, "keys") {
				if m.barrier < 0 { // a lane that has abandoned a job is draining
					m.add(key)
				}
			}
		},
		"start":  func(t *rapid.T) { m.start(t, size) },
		"again":  func(t *rapid.T) { m.start(t, size) },
		"finish": m.finish,
		"wake":   m.wake,
		"trim":   m.trim,
		"hold": func(t *rapid.T) {
			job := pick(t, &m.running)
			m.lane.Hold(job)
			m.set(job, held)
			m.held = append(m.held, job)
		},
		"split": func(t *rapid.T) {
			job := pick(t, &m.running)
			m.lane.Split(job)
			m.set(job, waiting)
			for _, task := range job.Tasks {
				m.solo[task.Item] = true
			}
		},
	}
}

// drain runs whatever can still run, in any order.
func (m *model) drain(t *rapid.T, size int) {
	for !m.lane.Settled() {
		switch {
		case m.start(t, size):
		case len(m.running) > 0:
			m.finish(t)
		case len(m.held) > 0:
			m.wake(t)
		default:
			t.Fatalf("stalled in the states %v", m.states)
		}
		m.check(t)
	}
}

func TestKeysStayInOrderAndATrimmedLaneRepeatsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, size := &model{barrier: -1}, rapid.IntRange(1, 4).Draw(t, "size")
		t.Repeat(m.actions(size))
		m.trim(t)
		m.drain(t, size)
		if m.lane.Len() != 0 || len(m.lane.byKey) != 0 || len(m.lane.ready) != 0 || m.lane.startable != 0 {
			t.Fatalf("a drained lane still holds %+v", m.lane)
		}
	})
}

func TestEverythingBelowAnAbandonedJobFinishes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, size := &model{barrier: -1}, rapid.IntRange(1, 4).Draw(t, "size")
		actions := m.actions(size)
		t.Repeat(actions)
		m.add(noKey)
		m.start(t, size)
		job := pick(t, &m.running)
		m.lane.Abandon(job)
		m.set(job, abandoned)
		m.barrier = job.Tasks[0].Item
		t.Repeat(actions)
		m.drain(t, size)
		for i, s := range m.states[:m.barrier] {
			if s != done {
				t.Fatalf("record %d is unfinished, below the abandoned %d", i, m.barrier)
			}
		}
	})
}
