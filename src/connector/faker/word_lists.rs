//! Short word lists for the Datafaker providers that the `fake` crate lacks.

/// Each entry is a method's name and its values, separated by commas.
pub(super) const LISTS: &[(&str, &str)] = &[
    (
        "color.name",
        "amber, black, blue, brown, crimson, green, grey, indigo, olive, orange, pink, teal, white, \
         yellow",
    ),
    (
        "commerce.adjective",
        "Compact, Classic, Folding, Handmade, Light, Polished, Portable, Rugged, Slim, Vintage",
    ),
    (
        "commerce.department",
        "Books, Clothing, Electronics, Garden, Grocery, Health, Kitchen, Music, Sports, Tools, Toys",
    ),
    ("commerce.material", "Bamboo, Brass, Canvas, Ceramic, Cork, Felt, Glass, Oak, Steel, Wool"),
    (
        "commerce.product",
        "Basket, Bowl, Desk, Kettle, Ladder, Lantern, Mug, Satchel, Shelf, Stool, Tray, Umbrella",
    ),
    (
        "drWho.theDoctors",
        "First Doctor, Second Doctor, Third Doctor, Fourth Doctor, Fifth Doctor, Sixth Doctor, Seventh \
         Doctor, Eighth Doctor, Ninth Doctor, Tenth Doctor, Eleventh Doctor, Twelfth Doctor, Thirteenth \
         Doctor",
    ),
    (
        "harryPotter.character",
        "Harry Potter, Hermione Granger, Ron Weasley, Albus Dumbledore, Minerva McGonagall, Severus \
         Snape, Rubeus Hagrid, Luna Lovegood, Neville Longbottom, Draco Malfoy, Sirius Black, Dobby",
    ),
    ("harryPotter.house", "Gryffindor, Hufflepuff, Ravenclaw, Slytherin"),
    (
        "harryPotter.location",
        "Hogwarts, Hogsmeade, Diagon Alley, Azkaban, The Burrow, Gringotts, Privet Drive, Godric's Hollow",
    ),
    (
        "harryPotter.spell",
        "Accio, Alohomora, Expecto Patronum, Expelliarmus, Lumos, Nox, Obliviate, Protego, Reparo, \
         Riddikulus, Stupefy, Wingardium Leviosa",
    ),
    (
        "hitchhikersGuideToTheGalaxy.character",
        "Arthur Dent, Ford Prefect, Zaphod Beeblebrox, Trillian, Marvin, Slartibartfast, Fenchurch, Deep \
         Thought",
    ),
    (
        "hitchhikersGuideToTheGalaxy.location",
        "Earth, Magrathea, Milliways, Betelgeuse, Krikkit, Damogran, Vogsphere",
    ),
    (
        "hitchhikersGuideToTheGalaxy.starship",
        "Heart of Gold, Bistromath, Starship Titanic, Golgafrinchan Ark B",
    ),
    (
        "rickAndMorty.character",
        "Rick Sanchez, Morty Smith, Summer Smith, Beth Smith, Jerry Smith, Birdperson, Squanchy, Mr. \
         Meeseeks",
    ),
    (
        "rickAndMorty.location",
        "Earth, Citadel of Ricks, Anatomy Park, Gazorpazorp, Bird World, Blips and Chitz",
    ),
    (
        "space.nasaSpaceCraft",
        "Apollo, Atlantis, Cassini, Columbia, Discovery, Endeavour, Gemini, Juno, Orion, Voyager",
    ),
    ("space.planet", "Mercury, Venus, Earth, Mars, Jupiter, Saturn, Uranus, Neptune"),
    (
        "space.star",
        "Aldebaran, Altair, Antares, Betelgeuse, Deneb, Polaris, Proxima Centauri, Rigel, Sirius, Vega",
    ),
    (
        "superhero.descriptor",
        "Badger, Comet, Ember, Falcon, Glacier, Lynx, Magnet, Monsoon, Quartz, Shadow, Spark, Wasp",
    ),
    (
        "superhero.power",
        "Flight, Healing, Invisibility, Shapeshifting, Speed, Strength, Telekinesis, Telepathy, \
         Teleportation, Time Travel",
    ),
    ("superhero.prefix", "Agent, Atomic, Captain, Crimson, Doctor, Iron, Midnight, Mighty, Silver, Ultra"),
];
