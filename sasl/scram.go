package sasl

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/xdg-go/scram"
)

// Hashing cannot be cancelled, so a broker may not ask for any amount of it. Kafka asks for 16,384 at most.
const maxIterations = 1 << 18

// ScramSHA256 returns SCRAM-SHA-256, in which the password never leaves the client.
func ScramSHA256(user, password string) Mechanism { return ScramSHA256Func(fixed(user, password)) }

// ScramSHA512 returns SCRAM-SHA-512, in which the password never leaves the client.
func ScramSHA512(user, password string) Mechanism { return ScramSHA512Func(fixed(user, password)) }

// ScramSHA256Func is [ScramSHA256] for credentials that change.
func ScramSHA256Func(credentials Credentials) Mechanism {
	return newScram("SCRAM-SHA-256", scram.SHA256, credentials)
}

// ScramSHA512Func is [ScramSHA512] for credentials that change.
func ScramSHA512Func(credentials Credentials) Mechanism {
	return newScram("SCRAM-SHA-512", scram.SHA512, credentials)
}

func newScram(name string, hash scram.HashGeneratorFcn, credentials Credentials) Mechanism {
	return &mechanism{name, func(ctx context.Context) (Exchange, error) {
		user, password, err := credentials.get(ctx)
		if err != nil {
			return nil, err
		}
		client, err := hash.NewClientUnprepped(user, password, "") // Kafka skips SASLprep.
		if err != nil {
			return nil, err
		}
		conversation := client.NewConversation()
		return func(_ context.Context, answer []byte) ([]byte, bool, error) {
			if err := checkIterations(string(answer)); err != nil {
				return nil, false, err
			}
			message, err := conversation.Step(string(answer))
			if err != nil {
				return nil, false, unusable(fmt.Sprintf("the broker's side of the exchange is wrong: %.200q", err))
			}
			return []byte(message), conversation.Done(), nil
		}, nil
	}}
}

func checkIterations(answer string) error {
	for field := range strings.SplitSeq(answer, ",") {
		if digits, ok := strings.CutPrefix(field, "i="); ok {
			if n, err := strconv.Atoi(digits); err == nil && n > maxIterations {
				return unusable(fmt.Sprintf("the broker asks for %d iterations and the limit is %d", n, maxIterations))
			}
		}
	}
	return nil
}
