package cli

import (
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// offer gives a flag its completions.
func offer(cmd *cobra.Command, flag string, words func(cmd *cobra.Command, args []string) []string) {
	// This fails only for a flag that is missing, or has its completions already.
	_ = cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return slices.DeleteFunc(slices.Clone(words(cmd, args)), func(word string) bool {
			return !strings.HasPrefix(word, typed) || !isPlainWord(word)
		}), cobra.ShellCompDirectiveNoFileComp
	})
}

// isPlainWord keeps names from a file out of a shell that would expand them.
func isPlainWord(word string) bool {
	return !strings.ContainsFunc(word, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:@/", r)
	})
}

// offerChoices completes every flag that takes one of a few words, and every --pool, in the whole tree of commands.
func offerChoices(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if c, ok := f.Value.(*choice); ok {
			offer(cmd, f.Name, func(*cobra.Command, []string) []string { return c.words })
		} else if f.Name == "pool" {
			offer(cmd, f.Name, poolNames)
		}
	})
	for _, sub := range cmd.Commands() {
		offerChoices(sub)
	}
}

// typedCluster is the cluster of the files on the command line so far, or an empty one. It never waits for a pipe.
func typedCluster(args []string) *cluster.Cluster {
	var files []input.File
	for _, path := range args {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() && !info.IsDir() || path == "-" {
			continue
		}
		if read, err := input.ReadAll([]string{path}, nil); err == nil {
			files = append(files, read...)
		}
	}
	if c, err := input.Load(files); err == nil && len(files) > 0 {
		return c
	}
	return &cluster.Cluster{}
}

func poolNames(_ *cobra.Command, args []string) []string {
	var names []string
	for _, pool := range typedCluster(args).Nodes {
		names = append(names, pool.Name.V)
	}
	return names
}

func hostsOf(c *cluster.Cluster) []string {
	names := []string{"pod", "node"}
	for _, pool := range c.Nodes {
		names = append(names, "pod@"+pool.Name.V, "node@"+pool.Name.V)
	}
	return names
}

func sendersOf(c *cluster.Cluster) []string {
	names := append(hostsOf(c), "internet", "control-plane")
	for _, w := range c.Manifests.Workloads {
		names = append(names, w.Party().String())
	}
	for _, peer := range c.Network.Peers {
		names = append(names, "peer:"+peer.Name.V)
	}
	return names
}

func receiversOf(c *cluster.Cluster) []string {
	names := append(sendersOf(c), "neighbor", "self", "hostport", "service", "dns", "metadata")
	for _, e := range c.Network.Endpoints {
		names = append(names, "cloud:"+e.Name.V)
	}
	return names
}

// offerNames completes a flag from the files that the command line has named.
func offerNames(cmd *cobra.Command, flag string, names func(*cluster.Cluster) []string) {
	offer(cmd, flag, func(_ *cobra.Command, args []string) []string { return names(typedCluster(args)) })
}
