# words.pl COUNT: indexes COUNT made-up words, then searches, rewrites and sorts them.

my ($count, $state, %places) = ($ARGV[0], 1);
my @syllables = map { my $first = $_; map { "$first$_" } qw(a e i o u) } qw(b d f g k l m n p r s t);

sub draw {
    $state = $state * 48271 % 2147483647;
    return $state % $_[0];
}

for my $place (1 .. $count) {
    my $word = join '', map { $syllables[ draw(scalar @syllables) ] } 0 .. 1 + draw(3);
    push @{ $places{$word} }, $place;
}

my $sum = 0;
for my $word (sort keys %places) {
    (my $turned = $word) =~ s/^(..)(.*)(..)$/$3$2$1/;
    $sum = ($sum * 31 + $places{$word}[-1] + exists $places{$turned}) % 1000000007;
}
print scalar(keys %places), " words, sum $sum\n";
