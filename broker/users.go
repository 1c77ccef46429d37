package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

// scramMechanisms is in the order of their numbers on the wire, which start at 1.
func scramMechanisms() []string { return []string{auth.SCRAMSHA256, auth.SCRAMSHA512} }

func scramMechanism(number int8) (string, error) {
	if all := scramMechanisms(); number >= 1 && int(number) <= len(all) {
		return all[number-1], nil
	}
	return "", fmt.Errorf("there is no SCRAM mechanism %d: %w", number, protocol.ErrUnsupportedSASLMechanism)
}

func checkUserName(name string) error {
	const limit = 1024
	if name == "" || len(name) > limit || !utf8.ValidString(name) {
		return fmt.Errorf("a user's name is UTF-8 text of 1 to %d bytes", limit)
	}
	return nil
}

// addInitialUsers stores the users of the settings that the cluster has never had.
func (n *node) addInitialUsers() error {
	errKnown := errors.New("the user is known")
	for name, password := range n.settings.access.initialUsers {
		var differs bool
		err := n.editor().AlterUser(n.ctx, name, func(user *controller.User) (err error) {
			if user.Initial || len(user.Credentials) > 0 {
				credential, ok := user.Credentials[auth.SCRAMSHA256]
				differs = n.slot == 0 && (!ok || !credential.IsFor(auth.SCRAMSHA256, password))
				if user.Initial {
					return errKnown
				}
			} else {
				user.Credentials, err = saltForAll(password)
			}
			user.Initial = true
			return err
		})
		if err != nil && !errors.Is(err, errKnown) {
			return fmt.Errorf("create the SCRAM user %q: %w", name, err)
		}
		if differs {
			n.logger.Warn("a SCRAM user has been changed or deleted, or has another password in the settings; the stored state applies", "user", name)
		}
	}
	if len(n.settings.access.initialUsers) == 0 {
		return nil
	}
	return n.refresh()
}

func saltForAll(password string) (credentials map[string]auth.Credential, err error) {
	credentials = map[string]auth.Credential{}
	for _, mechanism := range scramMechanisms() {
		if credentials[mechanism], err = auth.NewCredential(mechanism, password); err != nil {
			return nil, err
		}
	}
	return credentials, nil
}

func (n *node) describeUsers(_ context.Context, _ *caller, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	access, asks := n.view.Access(), map[string]int{}
	for _, asked := range req.Users {
		asks[asked.Name]++
	}
	if len(req.Users) == 0 {
		for user := range access.Users() {
			if len(user.Credentials) > 0 {
				asks[user.Name] = 1
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asks)) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		credentials := access.User(name).Credentials
		var err error
		if asks[name] > 1 {
			credentials, err = nil, errUserRepeated
		} else if len(credentials) == 0 {
			err = fmt.Errorf("there is no SCRAM user %.200q: %w", name, protocol.ErrResourceNotFound)
		}
		for i, mechanism := range scramMechanisms() {
			if credential, ok := credentials[mechanism]; ok {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(i + 1), Iterations: credential.Iterations})
			}
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

var errUserRepeated = fmt.Errorf("a request can name a user only once: %w", protocol.ErrDuplicateResource)

func (n *node) alterUsers(ctx context.Context, _ *caller, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	edits := map[string][]func(*controller.User) error{}
	for _, asked := range req.Deletions {
		edits[asked.Name] = append(edits[asked.Name], func(user *controller.User) error { return deleteCredential(user, asked.Mechanism) })
	}
	for _, asked := range req.Upsertions {
		edits[asked.Name] = append(edits[asked.Name], func(user *controller.User) error { return setCredential(user, asked) })
	}
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		err := checkUserName(name)
		if err != nil {
			err = fmt.Errorf("%w: %w", err, protocol.ErrUnacceptableCredential)
		} else if len(edits[name]) > 1 {
			err = errUserRepeated
		} else if err = n.decided(n.editor().AlterUser(ctx, name, edits[name][0])); err == nil {
			n.logger.Info("SCRAM user changed", "user", name)
		}
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func deleteCredential(user *controller.User, number int8) error {
	mechanism, err := scramMechanism(number)
	if _, ok := user.Credentials[mechanism]; err == nil && !ok {
		return fmt.Errorf("the user %q has no credential for %s: %w", user.Name, mechanism, protocol.ErrResourceNotFound)
	}
	delete(user.Credentials, mechanism)
	return err
}

func setCredential(user *controller.User, asked kmsg.AlterUserSCRAMCredentialsRequestUpsertion) error {
	mechanism, err := scramMechanism(asked.Mechanism)
	if err != nil {
		return err
	}
	if user.Credentials[mechanism], err = auth.FromSalted(mechanism, asked.Salt, asked.SaltedPassword, asked.Iterations); err != nil {
		return fmt.Errorf("%w: %w", err, protocol.ErrUnacceptableCredential)
	}
	return nil
}
