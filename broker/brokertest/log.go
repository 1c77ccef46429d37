package brokertest

import "sync"

// logTail keeps the end of the broker's log.
type logTail struct {
	mu   sync.Mutex
	text []byte
}

func (l *logTail) Write(line []byte) (int, error) {
	const kept = 32 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, line...)
	if len(l.text) > 2*kept {
		l.text = append([]byte("..."), l.text[len(l.text)-kept:]...)
	}
	return len(line), nil
}

func (l *logTail) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
