package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return a.version() },
	}
}

// addVersionFlag stands in for cobra's flag, which would ignore --json.
func (a *app) addVersionFlag(root *cobra.Command) {
	asked := root.Flags().BoolP("version", "V", false, "print the version")
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asked {
			return a.version()
		}
		return cmd.Help()
	}
}

func thisVersion() versionReport {
	v := versionReport{"(devel)", runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		v.Version = info.Main.Version
	}
	return v
}

func (v versionReport) String() string {
	return fmt.Sprintf("%s (%s, %s)", v.Version, v.Go, v.Platform)
}

func (a *app) version() error {
	v := thisVersion()
	if a.json {
		return a.printJSON(v)
	}
	_, err := fmt.Fprintf(a.stdout, "adverb %v\n", v)
	return err
}
