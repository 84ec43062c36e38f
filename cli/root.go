// Package cli holds dlock's commands.
package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// Main runs the command line in args, which begins with the program's name,
// and returns the exit code.
func Main(args []string) int {
	root := rootCommand(args[0])
	root.SetArgs(args[1:])
	cmd, err := root.ExecuteC()
	if err != nil && cmd == root {
		err = fmt.Errorf("%w; the commands are %s", err, commandNames(root))
	}
	var passed exitStatus
	if err != nil && !errors.As(err, &passed) {
		say(root, "%v", err)
	}
	return exitCode(cmd, err)
}

func commandNames(root *cobra.Command) string {
	var names []string
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	return strings.Join(names, ", ")
}

func rootCommand(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           "dlock",
		Short:         "Named locks for pods, scripts and people",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// Suggestions take several lines, and say would escape their line ends.
		DisableSuggestions: true,
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl dlock"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	flags := genericclioptions.NewConfigFlags(true)
	flags.CacheDir, flags.Timeout = nil, nil // no command uses discovery, and each call has a limit of its own
	flags.AddFlags(root.PersistentFlags())

	root.AddCommand(runCommand(flags), acquireCommand(flags), releaseCommand(flags), guardCommand())
	root.AddCommand(statusCommand(flags), historyCommand(flags), breakCommand(flags), uninstallCommand(flags), versionCommand())
	root.AddCommand(operatorCommand(flags))
	return root
}
