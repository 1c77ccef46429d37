package node

import (
	"errors"
	"fmt"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
)

// addInitialUsers stores the users of the settings that the cluster has never had.
func addInitialUsers(n loaded) error {
	errKnown := errors.New("the user is known")
	for name, password := range n.settings.Static.Access.InitialUsers {
		var differs bool
		err := n.member.Editor().AlterUser(n.ctx, name, func(user *controller.User) (err error) {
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
	if len(n.settings.Static.Access.InitialUsers) == 0 {
		return nil
	}
	return n.member.Refresh()
}

func saltForAll(password string) (credentials map[string]auth.Credential, err error) {
	credentials = map[string]auth.Credential{}
	for _, mechanism := range auth.SCRAMMechanisms() {
		credentials[mechanism], err = auth.NewCredential(mechanism, password)
		if err != nil {
			return nil, err
		}
	}
	return credentials, nil
}
